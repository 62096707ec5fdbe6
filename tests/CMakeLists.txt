sennet_kernels(test_kernels)

# The harness links the library's objects, not the library, so that it can count calls and make them fail.
add_library(harness OBJECT
    main.c peers.c hooks.c leaks.c driver_objects.c work.c routes.c frames.c stand_ins.c pictures.c rlimits.c stores.c
    torment.c)
target_compile_definitions(harness PRIVATE IMAGE_KERNELS="${CMAKE_CURRENT_BINARY_DIR}/images.fatbin")
target_include_directories(harness PUBLIC . ${PROJECT_BINARY_DIR})
target_link_libraries(harness PUBLIC sennet_objects test_kernels)
target_link_options(harness INTERFACE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=eventfd_write,--wrap=own_pidfd,--wrap=worker_pool_size)

add_library(fake_driver SHARED fakes/driver.c)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY fake)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/sennet/*.h)
file(GLOB test_files CONFIGURE_DEPENDS suite/*.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})

# The tests of misuse and of struct sizes check themselves against these lists of functions and structs.
foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\nSN_[A-Z]+ sn_status [a-z_0-9]+" found "${text}")
    list(TRANSFORM found REPLACE ".* " "")
    list(APPEND public_functions ${found})
    string(REGEX MATCHALL "[a-z_0-9]+ {\n    uint32_t struct_size" found "${text}")
    list(TRANSFORM found REPLACE " .*" "")
    list(APPEND sized_structs ${found})
endforeach()
list(JOIN public_functions "\",\"" public_functions)
list(JOIN sized_structs ">\",\"<" joined)
set_source_files_properties(suite/struct_sizes.c PROPERTIES COMPILE_DEFINITIONS SIZED_STRUCTS="<${joined}>")

add_executable(suite ${test_files} $<TARGET_OBJECTS:sennet_objects>)
target_link_libraries(suite harness m)
add_dependencies(suite sennet fake_driver)
target_compile_definitions(suite PRIVATE
    SHARED_LIBRARY="$<TARGET_FILE:sennet>" FAKE_DRIVER_FOLDER="$<TARGET_FILE_DIR:fake_driver>"
    BUILT="${CMAKE_CURRENT_BINARY_DIR}" INTEROP="${CMAKE_CURRENT_SOURCE_DIR}/interop"
    IMAGES="${CMAKE_CURRENT_BINARY_DIR}/kernels" PUBLIC_FUNCTIONS="${public_functions}")

if(is_instrumented)
    target_compile_definitions(suite PRIVATE INSTRUMENTED)
endif()

include(skips/skips.cmake)
sennet_tests_in(suite ${test_files})

find_package(CUDAToolkit 12.8 QUIET)
if(CUDAToolkit_FOUND)
    add_library(fake_profiler MODULE fakes/profiler.c)
    target_link_libraries(fake_profiler CUDA::toolkit)
    add_dependencies(suite fake_profiler)
endif()

include(examples/examples.cmake)
include(manual/manual.cmake)
include(copies/copies.cmake)
include(fuzz/fuzz.cmake)
include(syscalls/syscalls.cmake)
include(interop/graphics.cmake)
include(tool/tool.cmake)
include(ptx/ptx.cmake)
include(cpp/cpp.cmake)
include(gstreamer/programs.cmake)
sennet_test(includes_point_one_way sh ${CMAKE_CURRENT_SOURCE_DIR}/layout/includes.sh)
sennet_test(every_lock_has_its_place sh ${CMAKE_CURRENT_SOURCE_DIR}/layout/locks.sh)

# These tests use other compilers or none, so a sanitizer or coverage would see nothing of them.
foreach(group declarations growth install interop mistakes python gstreamer)
    if(is_instrumented)
        sennet_skipped_test(uninstrumented_${group} "only a build with no sanitizer and no coverage has these tests")
    else()
        include(${group}/${group}.cmake)
    endif()
endforeach()
