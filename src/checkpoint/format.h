/* What reading and writing safetensors have in common.
 *
 * A file is the header's size as 8 little-endian bytes, the header as JSON, and the tensors' bytes back to back. */
#pragma once

#include <sennet/element.h>

enum { LENGTH_SIZE = 8, MAX_HEADER_SIZE = 100000000 };
#define METADATA_KEY "__metadata__"

struct dtype {
    const char *name;
    unsigned bits; /* A shape counts values, so an F4 of shape [6] is three of SN_F4_E2M1FN_X2. */
    sn_element element;
    bool lacks_element;
};

/* Each gives null for a type that the format does not have. */
const struct dtype *dtype_named(const char *name);
const struct dtype *dtype_of(sn_element element);
