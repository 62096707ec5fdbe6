#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

_Thread_local struct thread_state this_thread;

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

const char *sn_version(void) {
    return VERSION_TEXT(SN_VERSION_MAJOR, SN_VERSION_MINOR, SN_VERSION_PATCH);
}

const char *sn_last_error(void) {
    return this_thread.message;
}

const char *sn_status_name(sn_status status) {
#define NAME(status) [status] = #status
    static const char *const names[] = {NAME(SN_OK),
                                        NAME(SN_TIMEOUT),
                                        NAME(SN_INTERRUPTED),
                                        NAME(SN_CLOSED),
                                        NAME(SN_PEER_GONE),
                                        NAME(SN_INVALID_ARGUMENT),
                                        NAME(SN_BAD_HANDLE),
                                        NAME(SN_OUT_OF_RANGE),
                                        NAME(SN_OUT_OF_MEMORY),
                                        NAME(SN_LIMIT),
                                        NAME(SN_NOT_FOUND),
                                        NAME(SN_IN_USE),
                                        NAME(SN_DENIED),
                                        NAME(SN_BAD_MESSAGE),
                                        NAME(SN_UNSUPPORTED),
                                        NAME(SN_NO_DRIVER),
                                        NAME(SN_NO_DEVICE),
                                        NAME(SN_FORKED),
                                        NAME(SN_DEVICE_FAULT),
                                        NAME(SN_DRIVER_ERROR),
                                        NAME(SN_SYSTEM_ERROR),
                                        NAME(SN_OUTCOME_UNKNOWN)};
    return (size_t)status < COUNT_OF(names) ? names[status] : "unknown status";
}

/* Formats into a buffer of its own, since an argument may be the old message: a user can pass on sn_last_error(). */
static __attribute__((format(printf, 2, 0))) void write_message(bool append, const char *format, va_list arguments) {
    char text[sizeof this_thread.message], *message = this_thread.message;
    vsnprintf(text, sizeof text, format, arguments);
    if (!append)
        snprintf(message, sizeof text, "%s: ", this_thread.call ? this_thread.call : "sennet");
    size_t used = strlen(message);
    *(char *)mempcpy(message + used, text, strnlen(text, sizeof text - 1 - used)) = '\0';
}

#define WRITE_MESSAGE(append, format)         \
    va_list arguments;                        \
    va_start(arguments, format);              \
    write_message(append, format, arguments); \
    va_end(arguments)

void explain(const char *format, ...) {
    WRITE_MESSAGE(false, format);
}

void explain_more(const char *format, ...) {
    WRITE_MESSAGE(true, format);
}

sn_status explain_errno(const char *format, ...) {
    int code = errno;
    WRITE_MESSAGE(false, format);
    explain_more(": %s", strerror(code));
    switch (code) {
    case ENOMEM:
    case ENOBUFS:
        explain_more("; free some host memory, or raise the limit on it (ulimit -v)");
        return SN_OUT_OF_MEMORY;
    case EMFILE:
    case ENFILE:
        explain_more("; raise the limit on open files (ulimit -n)");
        return SN_LIMIT;
    case ETOOMANYREFS:
        explain_more("; this user has more descriptors in unread messages than the limit on open files (ulimit -n)");
        return SN_LIMIT;
    case EFBIG:
        explain_more("; raise the limit on file size (ulimit -f), which shared memory counts against too");
        return SN_LIMIT;
    case EAGAIN: /* from starting a thread or mapping memory */
        explain_more("; raise the limit on processes and threads (ulimit -u), or on memory (ulimit -v, ulimit -l)");
        return SN_LIMIT;
    case EACCES:
    case EPERM:
        return SN_DENIED;
    case ENOENT:
        return SN_NOT_FOUND;
    default:
        return SN_SYSTEM_ERROR;
    }
}

sn_status make_room(void *array, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity)
        return SN_OK;
    void *grown = realloc(*(void **)array, (2 * count + 1) * item_size);
    if (!grown)
        return fail_no_memory();
    *(void **)array = grown;
    *capacity = 2 * count + 1;
    return SN_OK;
}

sn_status refuse_call(void) {
    if (forked)
        return fail(SN_FORKED, "this process was forked from one that had used CUDA or sennet, and neither survives a "
                               "fork; fork before the first use, or start the child with exec or spawn");
    return fail(SN_INVALID_ARGUMENT, "only releases are allowed inside a stream's callback; hand the work to a thread");
}
