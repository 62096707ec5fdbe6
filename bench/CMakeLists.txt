sennet_kernels(bench_kernels)

add_executable(bench main.c raw.c launch.c channel.c sharing.c)
target_link_libraries(bench sennet::sennet bench_kernels)
target_compile_definitions(bench PRIVATE TORCH_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/torch_views.py")
