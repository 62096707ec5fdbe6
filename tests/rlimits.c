#include "rlimits.h"

#include <errno.h>

size_t refusals;

rlim_t set_limit(uint8_t resource, rlim_t value) {
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    CHECK(setrlimit(resource, &(struct rlimit){value, limit.rlim_max}) == 0);
    return limit.rlim_cur;
}

void set_privileged(bool privileged) {
    uid_t real, effective, saved, user = privileged ? 0 : 40000 + (uid_t)getpid() % 20000;
    CHECK(getresuid(&real, &effective, &saved) == 0);
    CHECK(saved != 0 || setresuid(user, user, 0) == 0);
}

enum { TABLE_SIZE = 2048 };
static int fillers[TABLE_SIZE];
static size_t filler_count;

void fill_table(void) {
    reclaimer_flush();
    set_limit(RLIMIT_NOFILE, TABLE_SIZE);
    while ((fillers[filler_count] = dup(STDERR_FILENO)) >= 0)
        filler_count++;
}

void free_descriptors(size_t count) {
    for (; count > 0 && filler_count > 0; count--)
        close(fillers[--filler_count]);
}

void need_other_users(void) {
    if (geteuid() != 0)
        skip_test("only root can become another user");
    if (chown(folder, 0, 61000) != 0) {
        EQUAL(errno, EINVAL);
        skip_test("this user namespace has no other users");
    }
}
