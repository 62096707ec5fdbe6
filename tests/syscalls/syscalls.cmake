# Fails each system call of the library in turn. The library's objects, without the software device's, are first joined
# into one whose calls go to wrappers.c.
set(here ${CMAKE_CURRENT_LIST_DIR})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${here}/calls.h)
file(STRINGS ${here}/calls.h wrapped REGEX "^(PLAIN|BY_HAND)\\(")
list(TRANSFORM wrapped REPLACE "^[A-Z_]+\\(([a-z_0-9]+),.*" "\\1")
list(APPEND wrapped __asprintf_chk __recv_chk __fxstat __fxstatat __lxstat __xstat)

# glibc has more names for a function, for large files and for _FORTIFY_SOURCE. These begin with the same arguments.
set(aliases __getcwd_chk=getcwd __open_2=open __open64_2=open __openat_2=openat __openat64_2=openat __poll_chk=poll
    __ppoll_chk=ppoll __read_chk=read __readlink_chk=readlink)
foreach(name fallocate fcntl fstat fstatat fstatvfs ftruncate lstat mmap open openat preadv pwrite scandir stat __fxstat
        __fxstatat __lxstat __xstat)
    list(APPEND aliases ${name}64=${name})
endforeach()
list(TRANSFORM aliases REPLACE "=.*" "" OUTPUT_VARIABLE alias_names)
list(TRANSFORM aliases REPLACE "(.+)=(.+)" "LINKER:--defsym=__wrap_\\1=__wrap_\\2")
list(APPEND wrapped ${alias_names})
list(TRANSFORM wrapped PREPEND --wrap=)

set(soft_objects "/src/soft/(ptx/)?[^/]+$")
set(joined ${CMAKE_CURRENT_BINARY_DIR}/wrapped_library.o)
add_custom_command(OUTPUT ${joined}
    COMMAND ${CMAKE_LINKER} -r ${wrapped} "$<FILTER:$<TARGET_OBJECTS:sennet_objects>,EXCLUDE,${soft_objects}>" -o ${joined}
    DEPENDS sennet_objects $<TARGET_OBJECTS:sennet_objects> ${here}/calls.h COMMAND_EXPAND_LISTS VERBATIM)

add_executable(syscalls ${here}/sweep.c ${here}/scenarios.c ${here}/store_scenarios.c ${here}/wrappers.c ${joined}
    "$<FILTER:$<TARGET_OBJECTS:sennet_objects>,INCLUDE,${soft_objects}>")
target_link_libraries(syscalls harness)
target_link_options(syscalls PRIVATE ${aliases})
target_compile_definitions(syscalls PRIVATE FAKE_DRIVER_FILE="$<TARGET_FILE:fake_driver>")
add_dependencies(syscalls fake_driver)
sennet_tests_in(syscalls ${here}/sweep.c)
set_tests_properties(failed_system_calls_are_named_and_leak_nothing PROPERTIES TIMEOUT 400 COST 100)

sennet_test(every_system_call_is_wrapped sh ${here}/imports.sh ${CMAKE_NM} ${joined})
set_tests_properties(every_system_call_is_wrapped PROPERTIES LABELS syscalls)
