/* The checks of `sennet doctor`. Each has two sides, which run in separate processes. */
#pragma once

#include <sennet/device.h>

struct side {
    int socket;       /* to the other side */
    const char *name; /* for a listener, a channel or a store */
    unsigned seed;    /* of the test pattern, so that bytes left in memory by one check cannot make another pass */
    sn_device device;
    sn_stream stream;
};

struct check {
    const char *name, *subject, *remedy;
    bool needs_device;
    bool (*exporter)(const struct side *side);
    bool (*importer)(const struct side *side);
    bool (*may_lack)(const sn_device_info *device); /* Optional: whether such a device works well without it. */
};

enum { CHECK_COUNT = 9 };
extern const struct check checks[CHECK_COUNT];
