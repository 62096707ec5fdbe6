# Two copies of the library in one process: the test's own, and one that is linked into a plugin.
add_library(static_plugin MODULE ${CMAKE_CURRENT_LIST_DIR}/plugin.c)
target_link_libraries(static_plugin sennet_static)

add_executable(copies_host ${CMAKE_CURRENT_LIST_DIR}/host.c $<TARGET_OBJECTS:sennet_objects>)
target_link_libraries(copies_host harness)
target_compile_definitions(copies_host PRIVATE PLUGIN="$<TARGET_FILE:static_plugin>")
add_dependencies(copies_host static_plugin)
sennet_tests_in(copies_host ${CMAKE_CURRENT_LIST_DIR}/host.c)
