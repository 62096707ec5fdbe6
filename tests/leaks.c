/* The leak check that ends each test.
 *
 * On any device it looks for driver objects that were made through the driver table, and for descriptors that the
 * library holds. A GPU's driver opens descriptors of its own whenever it likes, so only on the software device does it
 * also count all of the process's descriptors, and ask the device for its own count of objects. */
#include <dirent.h>

#include "channel/control.h"
#include "ipc/watcher.h"
#include "routes.h"

static struct counts { size_t library_descriptors, all_descriptors, soft_objects; } at_start;

/* Also prints them to `report`, unless that is null. */
static size_t count_library_descriptors(FILE *report) {
    DIR *directory = opendir("/proc/self/fd");
    CHECK(directory);
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_name[0] == '.' || !fd_is_ours((int)strtol(entry->d_name, NULL, 10)))
            continue;
        count++;
        char target[256] = "";
        if (report && readlinkat(dirfd(directory), entry->d_name, target, sizeof target - 1) > 0)
            fprintf(report, "the library holds descriptor %s: %s\n", entry->d_name, target);
    }
    closedir(directory);
    return count;
}

static struct counts count_now(void) {
    struct counts counts = {count_library_descriptors(NULL)};
    if (!on_gpu) {
        counts.all_descriptors = count_descriptors();
        counts.soft_objects = sn_soft_live_objects() - (staging_buffer != NULL);
    }
    return counts;
}

/* The library makes some things on first use and keeps them: a pool, a few descriptors and the watcher. */
static void make_what_is_kept(void) {
    sn_release(new_buffer(SN_MEMORY_DEVICE, 1));
    SN_SCOPED sn_buffer shared = {0};
    SN_SCOPED sn_parcel parcel = new_parcel();
    sn_status status = sn_buffer_create(device, SN_MEMORY_SHARED, 1, &shared);
    status = status ? status : sn_parcel_put_buffer(parcel, "any", shared, NULL);
    CHECK(status == SN_OK || status == SN_UNSUPPORTED); /* Not every device can share. */
    own_pidfd();
    LOCK(&watcher_lock);
    OK(watcher_start());
}

void start_leak_check(void) {
    forget_driver_objects();
    make_what_is_kept();
    EVENTUALLY((reclaimer_flush(), !maker_of_live_object("cuMemPoolCreate")));
    reclaimer_flush(); /* An object leaves the list just before the driver destroys it. */
    forget_driver_objects();
    at_start = count_now();
}

const char *find_leak(void) {
    control_free_spares();
    reclaimer_flush();
    const char *maker = maker_of_live_object(NULL);
    struct counts counts = count_now();
    return maker                                                       ? maker
           : counts.library_descriptors > at_start.library_descriptors ? "a descriptor of the library"
           : counts.all_descriptors > at_start.all_descriptors         ? "a descriptor"
           : counts.soft_objects > at_start.soft_objects               ? "an object of the software device"
                                                                       : NULL;
}

void expect_no_leaks(void) {
    int64_t give_up = now() + 5 * SECOND;
    for (const char *leak; (leak = find_leak()); usleep(200))
        if (now() > give_up) {
            count_library_descriptors(stderr);
            fail_test(__FILE__, __LINE__, "leaked: %s (the library held %zu descriptors at the start)", leak,
                      at_start.library_descriptors);
        }
}
