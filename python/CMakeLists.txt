# The extension modules, which only scikit-build-core builds. They link to the wheel's own lib/libsennet.so.0.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
file(GLOB included CONFIGURE_DEPENDS sennet/*.pxi sennet/*.pxd)
set(directives annotation_typing=False,auto_pickle=False,autotestdict=False,nonecheck=True,embedsignature=True)
string(APPEND directives ,freethreading_compatible=True)

foreach(source _core.pyx _dlpack.pyx _elements.pyx _torch.py)
    get_filename_component(module ${source} NAME_WE)
    add_custom_command(OUTPUT ${module}.c
        COMMAND Python::Interpreter -m cython -3 -X ${directives}
            -I ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/sennet/${source} -o ${module}.c
        DEPENDS sennet/${source} ${included} VERBATIM)
    Python_add_library(${module} MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/${module}.c)
    set_target_properties(${module} PROPERTIES COMPILE_OPTIONS "") # Our warnings are not for generated code.
    set_target_properties(${module} PROPERTIES INSTALL_RPATH $ORIGIN/lib)
    target_link_libraries(${module} PRIVATE sennet::sennet -pthread)
    install(TARGETS ${module} DESTINATION .)
endforeach()
target_sources(_core PRIVATE sennet/allocator.c)
target_include_directories(_core PRIVATE sennet)
