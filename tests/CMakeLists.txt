sennet_kernels(test_kernels)

# The harness links the library's objects, not the library, so that it can count calls and make them fail.
add_library(harness OBJECT main.c peers.c hooks.c work.c routes.c frames.c stand_ins.c pictures.c)
target_compile_definitions(harness PRIVATE IMAGE_KERNELS="${CMAKE_CURRENT_BINARY_DIR}/images.fatbin")
target_include_directories(harness PUBLIC . ${PROJECT_BINARY_DIR})
target_link_libraries(harness PUBLIC sennet_objects test_kernels)
target_link_options(harness INTERFACE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=eventfd_write,--wrap=own_pidfd)

add_library(fake_driver SHARED fakes/driver.c)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY fake)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/sennet/*.h)
file(GLOB test_files CONFIGURE_DEPENDS suite/*.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})

# The misuse table checks itself against this list.
foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\nSN_[A-Z]+ sn_status [a-z_0-9]+" found "${text}")
    list(TRANSFORM found REPLACE ".* " "")
    list(APPEND public_functions ${found})
endforeach()
list(JOIN public_functions "\",\"" public_functions)

add_executable(suite ${test_files} $<TARGET_OBJECTS:sennet_objects>)
target_link_libraries(suite harness)
add_dependencies(suite sennet fake_driver)
target_compile_definitions(suite PRIVATE
    SHARED_LIBRARY="$<TARGET_FILE:sennet>" FAKE_DRIVER_FOLDER="$<TARGET_FILE_DIR:fake_driver>"
    BUILT="${CMAKE_CURRENT_BINARY_DIR}" INTEROP="${CMAKE_CURRENT_SOURCE_DIR}/interop"
    IMAGES="${CMAKE_CURRENT_BINARY_DIR}/kernels" PUBLIC_FUNCTIONS="${public_functions}")

function(sennet_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endfunction()

function(sennet_skipped_test name why)
    sennet_test(${name} sh -c "echo 'skipped: ${why}' && exit 77")
endfunction()

# Adds each TEST in the files, which are built into `program`.
function(sennet_tests_in program)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    foreach(file ${ARGN})
        file(STRINGS ${file} lines REGEX "^[A-Z_]*TEST\\(")
        foreach(line ${lines})
            string(REGEX REPLACE ".*\\((.*)\\).*" "\\1" name "${line}")
            sennet_test(${name} ${program} ${name})
            if(line MATCHES "^LONE")
                set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
            endif()
        endforeach()
    endforeach()
endfunction()
sennet_tests_in(suite ${test_files})

include(manual/manual.cmake)
include(fuzz/fuzz.cmake)
include(syscalls/syscalls.cmake)
include(interop/graphics.cmake)
include(tool/tool.cmake)

# The rest use other compilers or none, so instrumenting them would add nothing.
if(NOT is_instrumented)
    find_package(CUDAToolkit 12.8 QUIET)
    include(declarations/declarations.cmake)
    include(install/install.cmake)
    include(python/python.cmake)
    if(CUDAToolkit_FOUND)
        include(interop/interop.cmake)
    endif()
endif()
