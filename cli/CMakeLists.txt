# The command-line tool. It is linked statically, so that it runs from wherever it is put, a Python wheel included.
file(GLOB tool_sources CONFIGURE_DEPENDS *.c)
add_executable(sennet_tool ${tool_sources})
set_target_properties(sennet_tool PROPERTIES OUTPUT_NAME sennet)
target_link_libraries(sennet_tool PRIVATE sennet::static)

if(NOT is_top_level)
    set_target_properties(sennet_tool PROPERTIES EXCLUDE_FROM_ALL ON)
elseif(SKBUILD)
    install(TARGETS sennet_tool DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
    install(TARGETS sennet_tool)
endif()
