# Checks our declarations of the driver against the toolkit's headers.
if(NOT CUDAToolkit_FOUND)
    sennet_skipped_test(declarations_match_the_toolkit "there is no CUDA toolkit of 12.8 or later")
    return()
endif()

add_library(our_layouts OBJECT declarations/layouts.c)
target_include_directories(our_layouts PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_executable(declarations declarations/declarations.c $<TARGET_OBJECTS:our_layouts>)
# The toolkit's OpenGL calls need no more of OpenGL's header than this.
file(CONFIGURE OUTPUT bare/GL/gl.h CONTENT "#pragma once\ntypedef unsigned GLuint, GLenum;\n")
target_include_directories(declarations PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR}/bare)
target_link_libraries(declarations CUDA::toolkit)
sennet_test(declarations_match_the_toolkit declarations)
