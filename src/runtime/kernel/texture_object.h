/* A texture or a surface, as a kernel's argument. image/texture.c creates them. */
#pragma once

#include "runtime/memory/buffer.h"

struct texture_object {
    struct storage storage; /* Its address is the CUtexObject. Its origin is the array that it reads, if any. */
    uint64_t memory;        /* a private handle to the array or buffer that it reads */
};

/* Opens a span of the object and a span of its memory, and checks both for the device. Pass zeroed spans, and close
 * them even if this fails. */
sn_status texture_object_open(uint64_t id, enum kind kind, struct device *device, struct span *own,
                              struct span *memory);
