sennet_kernels(example_kernels)

# Each checks its own result, so each is a test too.
foreach(example demo share_buffer share_pool growable saxpy overlap jacobi)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} sennet::sennet example_kernels)
    add_test(NAME example_${example} COMMAND ${example})
    set_tests_properties(example_${example} PROPERTIES TIMEOUT 120)
endforeach()
set_tests_properties(example_saxpy PROPERTIES SKIP_REGULAR_EXPRESSION "this device runs no GPU code")
