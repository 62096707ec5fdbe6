# The GStreamer plugin. PKG_CONFIG_PATH can point to a GStreamer outside the system's folders.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
    pkg_check_modules(GSTREAMER QUIET IMPORTED_TARGET GLOBAL gstreamer-video-1.0>=1.24)
endif()
if(NOT GSTREAMER_FOUND)
    message(STATUS "The GStreamer plugin is left out, since pkg-config finds no gstreamer-video-1.0 of 1.24 or later")
    return()
endif()

# The headers of gstreamer-cuda include the toolkit's, and those include OpenGL's. Neither library is linked.
pkg_check_modules(GSTREAMER_CUDA QUIET gstreamer-cuda-1.0)
find_library(GSTREAMER_CUDA_LIBRARY gstcuda-1.0 HINTS ${GSTREAMER_CUDA_LIBRARY_DIRS})
find_path(CUDA_HEADERS cudaGL.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
find_path(OPENGL_HEADERS GL/gl.h HINTS ${GSTREAMER_CUDA_INCLUDE_DIRS})
if(GSTREAMER_CUDA_FOUND AND GSTREAMER_CUDA_LIBRARY AND CUDA_HEADERS AND OPENGL_HEADERS)
    add_library(gstreamer_cuda INTERFACE)
    target_include_directories(gstreamer_cuda SYSTEM INTERFACE ${GSTREAMER_CUDA_INCLUDE_DIRS} ${CUDA_HEADERS} ${OPENGL_HEADERS})
    target_link_libraries(gstreamer_cuda INTERFACE ${GSTREAMER_CUDA_LIBRARY})
else()
    message(STATUS "The GStreamer plugin has only system memory, since gstreamer-cuda-1.0, cudaGL.h or GL/gl.h is missing")
endif()

add_library(gstreamer_objects OBJECT gpu.c image.c plugin.c pool.c reader.c sink.c slots.c source.c stamp.c writer.c)
set_target_properties(gstreamer_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_link_libraries(gstreamer_objects PUBLIC sennet::sennet PkgConfig::GSTREAMER)

# Each plugin has a folder of its own, to name in GST_PLUGIN_PATH.
function(sennet_plugin target folder source)
    add_library(${target} MODULE ${PROJECT_SOURCE_DIR}/gstreamer/${source})
    target_link_libraries(${target} PRIVATE gstreamer_objects ${ARGN})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME gstsennet LIBRARY_OUTPUT_DIRECTORY ${folder}
        C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()
if(TARGET gstreamer_cuda)
    sennet_plugin(gstsennet ${PROJECT_BINARY_DIR}/gstreamer-1.0 cuda_memory.c gstreamer_cuda)
else()
    sennet_plugin(gstsennet ${PROJECT_BINARY_DIR}/gstreamer-1.0 no_cuda_memory.c)
endif()

# GStreamer looks only under its own prefix. An installation in /usr/local is meant for the whole system, so it gets a
# link from there.
set(folder ${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0)
pkg_get_variable(system_folder gstreamer-1.0 pluginsdir)
install(TARGETS gstsennet LIBRARY DESTINATION ${folder})
add_dependencies(installed_files gstsennet)
install(CODE "set(folder \"${folder}\")\nset(system_folder \"${system_folder}\")")
install(CODE [[
    get_filename_component(folder "${folder}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
    if(folder STREQUAL system_folder)
    elseif(CMAKE_INSTALL_PREFIX STREQUAL /usr/local)
        message(STATUS "Linking: $ENV{DESTDIR}${system_folder}/libgstsennet.so")
        file(MAKE_DIRECTORY "$ENV{DESTDIR}${system_folder}")
        file(CREATE_LINK "${folder}/libgstsennet.so" "$ENV{DESTDIR}${system_folder}/libgstsennet.so" SYMBOLIC)
    else()
        message(STATUS "For GStreamer to find the plugin, add ${folder} to GST_PLUGIN_PATH")
    endif()
]])
