# The compilers of the C++ tests and examples. sennet itself needs none. If they cannot be built, `without_cxx` says
# why, and `without_nvcc` does so for those that nvcc builds whole.
include(CheckLanguage)
if(SENNET_COVERAGE OR SENNET_SANITIZE MATCHES "thread|fuzzer")
    set(without_cxx "the C++ headers have no threads, and no line of src")
else()
    check_language(CXX)
    if(CMAKE_CXX_COMPILER)
        enable_language(CXX)
    else()
        set(without_cxx "there is no C++ compiler")
    endif()
endif()
if(is_instrumented AND NOT without_cxx AND NOT CMAKE_CXX_COMPILER_ID STREQUAL CMAKE_C_COMPILER_ID)
    set(without_cxx "the C and C++ compilers have different sanitizers")
endif()
if(without_cxx OR NOT NVCC OR CMAKE_VERSION VERSION_LESS 3.21)
    set(without_nvcc "there is no nvcc, with a C++ compiler and CMake 3.21")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(cxx_warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion $<$<BOOL:${SENNET_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_warnings};-O0;-g1>") # These build much faster.

# sennet_nvcc_program(NAME SOURCE [DEPENDENCY...]): builds NAME in the current build folder. Its PTX serves every GPU.
function(sennet_nvcc_program name source)
    file(GLOB headers ${PROJECT_SOURCE_DIR}/include/sennet/* ${CMAKE_CURRENT_LIST_DIR}/*.hpp)
    add_custom_command(OUTPUT ${name}
        COMMAND ${NVCC} -std=c++17 -arch=compute_75 -Werror all-warnings -Xcompiler -Wall,-Wextra
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_LIST_DIR}/${source} -o ${name}
            -L${PROJECT_BINARY_DIR} -lsennet -Xlinker -rpath=${PROJECT_BINARY_DIR}
        DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${source} ${headers} ${ARGN} VERBATIM)
    add_custom_target(build_${name} ALL DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_dependencies(build_${name} sennet)
endfunction()
