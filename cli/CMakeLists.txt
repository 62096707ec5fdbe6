# The command-line tool.
file(GLOB tool_sources CONFIGURE_DEPENDS *.c)
add_executable(sennet_tool ${tool_sources})
set_target_properties(sennet_tool PROPERTIES OUTPUT_NAME sennet)

# In a wheel, the tool uses the wheel's library. Elsewhere it is linked statically, so that it runs from any folder.
if(SKBUILD)
    target_link_libraries(sennet_tool PRIVATE sennet::sennet -pthread)
    set_target_properties(sennet_tool PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
else()
    target_link_libraries(sennet_tool PRIVATE sennet::static)
endif()

if(is_top_level)
    install(TARGETS sennet_tool)
else()
    set_target_properties(sennet_tool PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
