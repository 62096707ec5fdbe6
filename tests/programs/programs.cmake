# Tests that are programs or scripts of their own.
set(programs ${CMAKE_CURRENT_LIST_DIR})
set(public_include -I${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(suite PRIVATE BUILT="${CMAKE_CURRENT_BINARY_DIR}" PROGRAMS="${programs}")

if(SENNET_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_parcel programs/fuzz_parcel.c $<TARGET_OBJECTS:sennet_objects>)
    target_link_libraries(fuzz_parcel sennet_objects -fsanitize=fuzzer)
endif()

# Each is a suite of its own, since it links a loader. CMAKE_PREFIX_PATH can point to unpacked packages.
function(graphics_guest name header)
    find_path(${name}_INCLUDE ${header})
    set(needs ${${name}_INCLUDE})
    foreach(library ${ARGN})
        find_library(${library}_LOADER ${library})
        list(APPEND needs ${${library}_LOADER})
    endforeach()
    if(needs MATCHES "NOTFOUND")
        sennet_test(${name} sh -c "echo 'skipped: this needs ${header} and the libraries to link with' && exit 77")
        return()
    endif()
    list(POP_FRONT needs)
    add_executable(${name} ${programs}/${name}.c $<TARGET_OBJECTS:sennet_objects>)
    target_include_directories(${name} SYSTEM PRIVATE ${${name}_INCLUDE})
    target_link_libraries(${name} harness ${needs})
    sennet_tests_in(${name} ${programs}/${name}.c)
endfunction()
graphics_guest(vulkan_guest vulkan/vulkan.h vulkan)
graphics_guest(opengl_guest EGL/egl.h EGL OpenGL)

# The rest use other compilers or none, so instrumenting would add nothing.
if(is_instrumented)
    return()
endif()

foreach(check c_headers cxx_headers cmake_package fetch_content pkg_config getting_started ffmpeg exports)
    sennet_test(installed_${check} sh ${programs}/installed.sh ${check} ${PROJECT_BINARY_DIR} ${CMAKE_C_COMPILER})
endforeach()

find_package(CUDAToolkit 12.8 QUIET)
if(NOT CUDAToolkit_FOUND)
    sennet_test(declarations_match_the_toolkit sh -c "echo 'skipped: no CUDA toolkit of 12.8 or later' && exit 77")
    return()
endif()

add_library(our_layouts OBJECT programs/layouts.c)
target_include_directories(our_layouts PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_executable(declarations programs/declarations.c $<TARGET_OBJECTS:our_layouts>)
# The toolkit's OpenGL calls need no more of OpenGL's header than this.
file(CONFIGURE OUTPUT bare/GL/gl.h CONTENT "#pragma once\ntypedef unsigned GLuint, GLenum;\n")
target_include_directories(declarations PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR}/bare)
target_link_libraries(declarations CUDA::toolkit)
sennet_test(declarations_match_the_toolkit declarations)

add_executable(driver_guest programs/driver_guest.c)
add_executable(driver_peer programs/driver_peer.c)
target_link_libraries(driver_guest sennet::sennet CUDA::cuda_driver)
target_link_libraries(driver_peer CUDA::cuda_driver)

add_library(fake_tool MODULE programs/fake_tool.c)
target_link_libraries(fake_tool CUDA::toolkit)
if(TARGET CUDA::cublas)
    add_executable(cublas_guest programs/cublas_guest.c)
    target_link_libraries(cublas_guest sennet::sennet CUDA::cublas)
endif()

function(with_nvcc output source)
    add_custom_command(OUTPUT ${output}
        COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -Werror all-warnings ${public_include} ${source} ${ARGN} -o ${output}
        DEPENDS ${source} ${headers} ${programs}/foreign.h VERBATIM)
    set(nvcc_outputs ${nvcc_outputs} ${output} PARENT_SCOPE)
endfunction()
with_nvcc(runtime_guest ${programs}/runtime_guest.cu -std=c++17
    -L${PROJECT_BINARY_DIR} -lsennet -Xlinker -rpath=${PROJECT_BINARY_DIR})
with_nvcc(runtime_peer ${programs}/runtime_peer.cu)
with_nvcc(kernels.fatbin ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -fatbin -arch=sm_75)
foreach(architecture sm_75 sm_80 sm_90)
    with_nvcc(kernels.${architecture}.cubin ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -cubin -arch=${architecture})
endforeach()
add_custom_target(nvcc_programs ALL DEPENDS ${nvcc_outputs})
add_dependencies(nvcc_programs sennet)

set(nvcc_outputs)
with_nvcc(images.fatbin ${programs}/images.cu -fatbin -arch=sm_75)
add_custom_target(image_kernels ALL DEPENDS ${nvcc_outputs})
