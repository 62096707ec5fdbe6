/* What the doctor tries. Each trial has two sides, which run in processes of their own. */
#pragma once

#include <sennet/core.h>

struct side {
    int socket;       /* to the other side */
    const char *name; /* for a listener or a channel */
    unsigned seed;    /* of the bytes, so that no trial can pass on what another left in memory */
    sn_device device;
    sn_stream stream;
};

struct trial {
    const char *name, *subject, *remedy;
    bool needs_device;
    bool (*exporter)(const struct side *side);
    bool (*importer)(const struct side *side);
};

enum { TRIAL_COUNT = 8 };
extern const struct trial trials[TRIAL_COUNT];
