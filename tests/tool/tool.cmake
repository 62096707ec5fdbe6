# The command-line tool: one test for each function of tool.sh whose name begins with tool_.
set(tool_script ${CMAKE_CURRENT_LIST_DIR}/tool.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tool_script})
file(STRINGS ${tool_script} tool_cases REGEX "^tool_[a-z_]+\\(\\)")
list(TRANSFORM tool_cases REPLACE "\\(.*" "")
foreach(name ${tool_cases})
    sennet_test(${name} sh ${tool_script} ${name} $<TARGET_FILE:sennet_tool> ${PROJECT_BINARY_DIR})
endforeach()
