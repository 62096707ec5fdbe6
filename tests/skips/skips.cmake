# How a test is added. Each one runs under run.sh, which fails a skip that is not listed.
set(skips ${CMAKE_CURRENT_LIST_DIR})

function(sennet_test name)
    set(command ${ARGN})
    if(TARGET ${ARGV1})
        list(TRANSFORM command REPLACE ".+" "$<TARGET_FILE:${ARGV1}>" AT 0)
    endif()
    add_test(NAME ${name} COMMAND sh ${skips}/run.sh $<TARGET_FILE:sennet_tool> ${skips} ${name} ${command})
    set_tests_properties(${name} PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endfunction()

# Takes the place of tests that cannot be built here. Never leave a test out without it.
function(sennet_skipped_test name why)
    sennet_test(${name} sh -c "echo \"skipped: $0\" && exit 77" "${why}")
endfunction()

# Adds each TEST in the files, which are built into `program`, and one more that fails if this search missed any.
function(sennet_tests_in program)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    add_dependencies(${program} sennet_tool)
    foreach(file ${ARGN})
        file(STRINGS ${file} lines REGEX "^[A-Z_]*TEST\\(")
        foreach(line ${lines})
            string(REGEX REPLACE "^[A-Z_]*\\(([^)]*)\\).*" "\\1" name "${line}")
            list(APPEND names ${name})
            sennet_test(${name} ${program} ${name})
            set_tests_properties(${name} PROPERTIES LABELS ${program})
            if(line MATCHES "^LONE")
                set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
            endif()
        endforeach()
    endforeach()
    sennet_test(${program}_has_no_test_left_out ${program} --has-only ${names})
endfunction()

sennet_test(unlisted_skips_fail sh ${skips}/check.sh)
