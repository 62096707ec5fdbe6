/* Counts the library's allocations and wake-ups, and makes calls fail on request. The linker's --wrap option routes the
 * library's calls through these functions. */
#include <errno.h>
#include <sys/eventfd.h>

#include "harness.h"

atomic_size_t allocation_count, wake_count;
bool without_pidfd;
size_t pretended_cpus;
static _Thread_local unsigned allocations_to_failure;

unsigned fail_allocation(unsigned nth) {
    unsigned left = allocations_to_failure;
    allocations_to_failure = nth;
    return left;
}

static bool may_allocate(void) {
    allocation_count++;
    if (allocations_to_failure == 0 || --allocations_to_failure > 0)
        return true;
    errno = ENOMEM;
    return false;
}

#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

WRAP(void *, malloc, (size_t size)) {
    return may_allocate() ? __real_malloc(size) : NULL;
}

WRAP(void *, calloc, (size_t count, size_t size)) {
    return may_allocate() ? __real_calloc(count, size) : NULL;
}

WRAP(void *, realloc, (void *old, size_t size)) {
    return may_allocate() ? __real_realloc(old, size) : NULL;
}

WRAP(int, eventfd_write, (int fd, eventfd_t value)) {
    wake_count++;
    return __real_eventfd_write(fd, value);
}

WRAP(int, own_pidfd, (void)) {
    return without_pidfd ? -1 : __real_own_pidfd();
}

WRAP(size_t, worker_pool_size, (void)) {
    return pretended_cpus ? pretended_cpus : __real_worker_pool_size();
}
