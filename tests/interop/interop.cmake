# Programs that use CUDA's own libraries, beside sennet or as its peers. suite/foreign.c runs them, and skips
# the test of each one that was not built.
if(NOT CUDAToolkit_FOUND)
    return()
endif()

add_executable(with_driver interop/with_driver.c)
add_executable(driver_peer interop/driver_peer.c)
target_link_libraries(with_driver sennet::sennet CUDA::cuda_driver)
target_link_libraries(driver_peer CUDA::cuda_driver)

if(TARGET CUDA::cublas)
    add_executable(with_cublas interop/with_cublas.c)
    target_link_libraries(with_cublas sennet::sennet CUDA::cublas)
endif()

if(NOT NVCC)
    return()
endif()
function(with_nvcc output source)
    add_custom_command(OUTPUT ${output}
        COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -Werror all-warnings -I${PROJECT_SOURCE_DIR}/include ${source} ${ARGN} -o ${output}
        DEPENDS ${source} ${headers} ${CMAKE_CURRENT_LIST_DIR}/foreign.h VERBATIM)
    set(nvcc_outputs ${nvcc_outputs} ${output} PARENT_SCOPE)
endfunction()
with_nvcc(with_runtime ${CMAKE_CURRENT_LIST_DIR}/with_runtime.cu -std=c++17
    -L${PROJECT_BINARY_DIR} -lsennet -Xlinker -rpath=${PROJECT_BINARY_DIR})
with_nvcc(with_linked_kernels ${CMAKE_CURRENT_LIST_DIR}/with_linked_kernels.cu -I${PROJECT_BINARY_DIR}
    -L${PROJECT_BINARY_DIR} -lsennet -Xlinker -rpath=${PROJECT_BINARY_DIR})
with_nvcc(runtime_peer ${CMAKE_CURRENT_LIST_DIR}/runtime_peer.cu)
with_nvcc(kernels.fatbin ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -fatbin -arch=sm_75)
foreach(architecture sm_75 sm_80 sm_90)
    with_nvcc(kernels.${architecture}.cubin ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -cubin -arch=${architecture})
endforeach()
add_custom_target(nvcc_programs ALL DEPENDS ${nvcc_outputs})
add_dependencies(nvcc_programs sennet)

set(nvcc_outputs)
with_nvcc(images.fatbin ${CMAKE_CURRENT_SOURCE_DIR}/images.cu -fatbin -arch=sm_75)
add_custom_target(image_kernels ALL DEPENDS ${nvcc_outputs})
