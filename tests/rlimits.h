/* Running a test under the limits of its process, or as another user. */
#pragma once

#include <sys/resource.h>

#include "harness.h"

/* Gives the old value. The type of `resource` converts cleanly to glibc's enum and to musl's int. */
rlim_t set_limit(uint8_t resource, rlim_t value);

/* Root is exempt from most limits. It becomes a user that has no other process, and can change back. */
void set_privileged(bool privileged);
/* Skips the test unless it can become other users. */
void need_other_users(void);

/* Opens descriptors until there is no room for more, and closes up to `count` of them again. */
void fill_table(void);
void free_descriptors(size_t count);

extern size_t refusals;

/* Makes the call with no descriptor free, and then with one more each time until it works. */
#define SQUEEZED(call)                                                       \
    do {                                                                     \
        fill_table();                                                        \
        for (sn_status squeezed; (squeezed = (call)) != SN_OK; refusals++) { \
            FAILS(SN_LIMIT, "ulimit -n", squeezed);                          \
            CHECK(refusals < 10000);                                         \
            free_descriptors(1);                                             \
        }                                                                    \
        free_descriptors(SIZE_MAX);                                          \
    } while (0)
