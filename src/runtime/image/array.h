/* An array is a storage with no address, so that streams, captures and graphs track it as they do a buffer. */
#pragma once

#include "runtime/image/format.h"
#include "runtime/memory/buffer.h"

struct array {
    struct storage storage;
    sn_format format;
    CUmipmappedArray native; /* may be null if there is one level */
    CUarray levels[MAX_LEVELS];
};
/* The type of an array that owns `native`, and destroys it. An OpenGL mapping does not. */
extern const struct storage_type array_type;

/* Fills `levels` in an array of that type, once its format and `native` are set. */
sn_status array_find_levels(struct array *array);
/* Makes a handle, which takes over one reference. */
sn_status array_open(struct array *array, bool read_only, sn_array *out);

/* Declares `struct array *name` and `name_span`, valid to the end of the scope, or returns SN_BAD_HANDLE. */
#define RESOLVE_ARRAY(name, public)                                    \
    SPAN_CLOSED struct span name##_span = {0};                         \
    TRY(span_open_as((public).id, KIND_array, #public, &name##_span)); \
    struct array *name = (struct array *)name##_span.storage
