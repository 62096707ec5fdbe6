cmake_minimum_required(VERSION 3.18)

file(STRINGS include/sennet/core.h version REGEX "^#define SN_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(sennet VERSION ${version} DESCRIPTION "Safe CUDA from C, and GPU memory shared between processes" LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(SENNET_DEVELOP "Build the tests, examples and benchmarks" ${is_top_level})
option(SENNET_WERROR "Treat warnings as errors" OFF)
option(SENNET_COVERAGE "Count the lines that run" OFF)
set(SENNET_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")
if(is_top_level AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
    -Wno-unused-parameter -Wno-missing-field-initializers $<$<BOOL:${SENNET_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${warnings}>")
add_compile_definitions(_GNU_SOURCE)
if(SENNET_SANITIZE)
    add_compile_options(-fsanitize=${SENNET_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${SENNET_SANITIZE})
endif()
if(SENNET_COVERAGE)
    add_compile_options(--coverage -fprofile-update=atomic -O0)
    add_link_options(--coverage)
endif()
if(SENNET_SANITIZE OR SENNET_COVERAGE)
    set(is_instrumented ON)
endif()

if(SKBUILD)
    set(CMAKE_INSTALL_LIBDIR lib) # The Python package looks there on every distribution.
endif()
include(GNUInstallDirs)
set(system_libraries -pthread ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c src/*/*/*.c)
add_library(sennet_objects OBJECT ${sources})
set_target_properties(sennet_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_compile_options(sennet_objects PRIVATE -fno-lto) # It would undo the hiding of names in the archive.
# Every call touches thread-local state, and this is the cheapest way to reach it that still allows dlopen.
include(CheckCCompilerFlag)
check_c_compiler_flag(-mtls-dialect=gnu2 HAS_TLS_DESCRIPTORS)
if(HAS_TLS_DESCRIPTORS)
    target_compile_options(sennet_objects PRIVATE -mtls-dialect=gnu2)
endif()
target_include_directories(sennet_objects PUBLIC include src)
target_link_libraries(sennet_objects PUBLIC ${system_libraries})

# The library's threads run until the process ends, so it must never be unloaded.
add_library(sennet SHARED $<TARGET_OBJECTS:sennet_objects>)
set_target_properties(sennet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(sennet PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/sennet.map" "LINKER:-z,nodelete")
target_link_libraries(sennet PRIVATE ${system_libraries})

# The archive holds one object whose private names are local, so that they cannot clash with a program's.
add_custom_command(OUTPUT sennet.o
    COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:sennet_objects> -o sennet.o
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden sennet.o
    DEPENDS sennet_objects $<TARGET_OBJECTS:sennet_objects> COMMAND_EXPAND_LISTS VERBATIM)
add_library(sennet_static STATIC ${PROJECT_BINARY_DIR}/sennet.o)
set_target_properties(sennet_static PROPERTIES OUTPUT_NAME sennet EXPORT_NAME static LINKER_LANGUAGE C)
target_link_libraries(sennet_static INTERFACE ${system_libraries})

foreach(target sennet sennet_static)
    target_include_directories(${target} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
add_library(sennet::sennet ALIAS sennet)
add_library(sennet::static ALIAS sennet_static)

if(SKBUILD)
    add_subdirectory(python)
endif()
include(cmake/install.cmake)
include(cmake/sennet-add-kernels.cmake)
add_subdirectory(cli)
if(is_top_level AND NOT SKBUILD)
    add_custom_target(installed_files)
    add_dependencies(installed_files sennet sennet_static sennet_tool)
    add_subdirectory(gstreamer)
endif()

if(SENNET_DEVELOP)
    include(cmake/kernels.cmake)
    include(cmake/cxx.cmake)
    enable_testing()
    add_subdirectory(examples)
    add_subdirectory(bench)
    add_subdirectory(tests)
endif()
