# The command-line tool: one test for each function whose name begins with tool_, in each script of this folder.
add_executable(tool_peer ${CMAKE_CURRENT_LIST_DIR}/peer.c)
target_link_libraries(tool_peer sennet::static)

file(GLOB tool_scripts CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tool_scripts})
foreach(script ${tool_scripts})
    file(STRINGS ${script} tool_cases REGEX "^tool_[a-z_]+\\(\\)")
    list(TRANSFORM tool_cases REPLACE "\\(.*" "")
    foreach(name ${tool_cases})
        sennet_test(${name} sh ${script} ${name} $<TARGET_FILE:sennet_tool> ${PROJECT_BINARY_DIR})
    endforeach()
endforeach()

# This one needs NumPy, so it borrows the interpreter of the Python package's tests.
if(NOT is_instrumented)
    sennet_test(tool_reads_what_numpy_saves sh ${PROJECT_SOURCE_DIR}/python/develop.sh ${PROJECT_BINARY_DIR}/python
        ${CMAKE_CURRENT_LIST_DIR}/with_numpy.py $<TARGET_FILE:sennet_tool> $<TARGET_FILE:tool_peer>)
    set_tests_properties(tool_reads_what_numpy_saves PROPERTIES FIXTURES_REQUIRED python TIMEOUT 300)
endif()
