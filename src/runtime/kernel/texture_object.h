/* A texture or a surface, as a kernel's argument. image/texture.c creates them. */
#pragma once

#include "runtime/memory/buffer.h"

struct texture_object {
    struct storage storage; /* Its address is the driver's CUtexObject. Its origin is its array, if it has one. */
    uint64_t memory;        /* a handle of its own to the array or buffer that it reads, which the user never sees */
};

/* Opens a span of the object and a span of its memory, and checks both for the device. Pass zeroed spans, and close
 * them even if this fails. */
sn_status texture_object_open(uint64_t id, enum kind kind, struct device *device, struct span *own,
                              struct span *memory);
