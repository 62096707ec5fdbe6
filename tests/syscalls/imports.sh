#!/bin/sh
# Usage: imports.sh NM OBJECT
# Fails if the library calls a function that has neither a row in calls.h nor a place below.
set -eu
imports=$("$1" -u "$2")
echo "$imports" | grep -q __wrap_recvmsg

status=0
# The names are taken without what glibc adds for _FORTIFY_SOURCE, for large files, and for newer standards.
for name in $(echo "$imports" | grep -v __wrap_ | sed -E 's/.* //; s/^__(.*)_chk$/\1/; s/^__isoc[0-9]+_//; s/64$//'); do
    case $name in
    # These system calls cannot fail with the arguments that the library gives. Its descriptors are open, its sockets
    # are Unix sockets, it unmaps whole mappings, and its epoll_wait and sigtimedwait never sleep.
    close | munmap | shutdown | epoll_wait | timerfd_settime | getrlimit | getpid | geteuid | sched_yield) ;;
    clock_gettime | pthread_sigmask | sigpending | sigtimedwait | pthread_detach) ;;
    # Nor can this, which only asks how full a socket is.
    ioctl) ;;
    # These are hints, whose results the library never looks at.
    posix_fadvise | sync_file_range) ;;
    # A signal can cut these short, and the library then sleeps again.
    clock_nanosleep | sem_wait) ;;
    # These fail only if the eventfd is already as the call would leave it: empty, or readable.
    eventfd_read | eventfd_write) ;;

    # The heap. tests/suite/injection.c fails the allocations.
    malloc | calloc | realloc | aligned_alloc | free | strdup | tsearch) ;;

    # These are not system calls.
    memchr | memcmp | memcpy | memmove | mempcpy | memset | bcmp | stpcpy | strcpy | strlen | strnlen | strerror) ;;
    strchr | strrchr | strcmp | strncmp | strspn | strcspn | strstr | strtol | strtoul | strtoull | snprintf | vsnprintf) ;;
    pthread_mutex* | pthread_cond* | pthread_rwlock_* | pthread_once | pthread_atfork | atexit | secure_getenv) ;;
    sem_init | sem_post) ;;
    sigemptyset | sigfillset | sigaddset | sigismember | __sched_cpucount | getpagesize | alphasort) ;;
    sprintf | fnmatch | qsort | bsearch | tfind | tdelete | tdestroy) ;;
    dladdr | dlerror | dlsym | __errno_location | __cmsg_nxthdr) ;;

    # These come from the software device, the linker, the compiler and its instruments.
    soft_provider | _GLOBAL_OFFSET_TABLE_ | _TLS_MODULE_BASE_ | __tls_get_addr | __stack_chk_* | __aarch64_*) ;;
    __asan_* | __ubsan_* | __tsan_* | __sanitizer_* | __sancov_* | __start_* | __stop_* | __gcov_* | llvm_gc*) ;;
    __gcc_personality_v0 | _Unwind_Resume) ;;

    *)
        echo "The library calls $name. Give it a row in tests/syscalls/calls.h, or say in $0 why it needs none."
        status=1
        ;;
    esac
done
exit $status
