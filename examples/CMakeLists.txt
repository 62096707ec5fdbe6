sennet_kernels(example_kernels)

foreach(example demo share_buffer share_pool store_weights growable saxpy overlap jacobi)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} sennet::sennet example_kernels)
endforeach()

add_subdirectory(cpp)
