# Each example checks its own result, so each is a test too.
get_directory_property(example_targets DIRECTORY ${PROJECT_SOURCE_DIR}/examples BUILDSYSTEM_TARGETS)
foreach(example ${example_targets})
    get_target_property(type ${example} TYPE)
    if(type STREQUAL EXECUTABLE)
        sennet_test(example_${example} sh ${CMAKE_CURRENT_LIST_DIR}/example.sh $<TARGET_FILE:${example}>)
    endif()
endforeach()
