# Every build that has the plugin compiles these, so that clang-tidy and the sanitizers' compilers see them.
if(TARGET gstsennet)
    add_executable(play ${CMAKE_CURRENT_LIST_DIR}/play.c)
    target_link_libraries(play PkgConfig::GSTREAMER)
    sennet_plugin(gstsennet_without_cuda ${CMAKE_CURRENT_BINARY_DIR}/without_cuda no_cuda_memory.c)
    add_dependencies(play gstsennet gstsennet_without_cuda)
endif()
