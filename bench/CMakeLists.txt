sennet_kernels(bench_kernels)

add_executable(bench main.c report.c peers.c calls.c memory.c channel.c sharing.c checkpoints.c weights.c store.c
    queue.c interpreter.c graphs.c video.c)
target_link_libraries(bench sennet::sennet bench_kernels ${system_libraries})
target_compile_definitions(bench PRIVATE SOURCE="${PROJECT_SOURCE_DIR}" BUILT="${PROJECT_BINARY_DIR}")

# The runtime's side is a library of its own, so that the rest builds without a toolkit.
if(NVCC AND NOT is_instrumented)
    add_custom_command(OUTPUT cudart.so
        COMMAND ${NVCC} -O2 -shared -Xcompiler -fPIC -I${PROJECT_SOURCE_DIR}/include
            ${CMAKE_CURRENT_SOURCE_DIR}/cudart.cu -o cudart.so
            -L${PROJECT_BINARY_DIR} -lsennet -Xlinker -rpath=${PROJECT_BINARY_DIR}
        DEPENDS cudart.cu cudart.h kernels.cu ${PROJECT_SOURCE_DIR}/include/sennet/linked.h VERBATIM)
    add_custom_target(bench_cudart DEPENDS cudart.so)
    add_dependencies(bench_cudart sennet)
    add_dependencies(bench bench_cudart)
endif()

# The pipelines are a program of their own, so that the rest builds without GStreamer.
if(TARGET gstreamer_cuda)
    add_executable(video_pipeline video_pipeline.c)
    target_link_libraries(video_pipeline gstreamer_cuda PkgConfig::GSTREAMER ${CMAKE_DL_LIBS})
    add_dependencies(video_pipeline gstsennet)
    add_dependencies(bench video_pipeline)
endif()
