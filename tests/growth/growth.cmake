# Builds the library as a later release might be: with one more field in each struct that begins with `struct_size`.
# Programs that were built against today's headers, or a released version's, must work with it.
set(grown ${CMAKE_CURRENT_BINARY_DIR}/grown)
foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX REPLACE "( {\n    uint32_t struct_size;(\n|[^\n}][^\n]*\n)*)}" "\\1    uint32_t grown[4];\n}" text "${text}")
    get_filename_component(name ${header} NAME)
    file(CONFIGURE OUTPUT ${grown}/include/sennet/${name} CONTENT "@text@" @ONLY)
    string(REGEX MATCHALL "uint32_t grown" found "${text}")
    list(APPEND grown_fields ${found})
endforeach()
list(LENGTH grown_fields grown_count)
list(LENGTH sized_structs sized_count)
if(NOT grown_count EQUAL sized_count)
    message(FATAL_ERROR "only ${grown_count} of ${sized_count} structs were given a new field")
endif()

add_library(grown_objects OBJECT ${sources})
set_target_properties(grown_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(grown_objects PRIVATE ${grown}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(grown_objects PRIVATE -O0 -g) # It builds faster, and `make abi` reads the types.

add_executable(grown_suite suite/struct_sizes.c $<TARGET_OBJECTS:grown_objects>)
target_link_libraries(grown_suite harness)
sennet_test(every_struct_can_grow grown_suite every_struct_works_in_each_released_size)

# For `make abi` and `make compat`.
add_library(grown_library SHARED $<TARGET_OBJECTS:grown_objects>)
set_target_properties(grown_library PROPERTIES
    OUTPUT_NAME sennet SOVERSION ${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${grown})
target_link_options(grown_library PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/sennet.map")
target_link_libraries(grown_library PRIVATE ${system_libraries})
