/* Formats of images. format_read and format_from_driver give a checked format, and the other functions trust theirs. */
#pragma once

#include <sennet/array.h>

#include "driver/driver.h"

enum { MAX_LEVELS = 32 };

/* Checks a format that the user passed, and fills in its defaults. */
sn_status format_read(const sn_format *format, sn_format *out);
/* Gives a format of one level. */
sn_status format_from_driver(CUDA_ARRAY3D_DESCRIPTOR description, sn_format *out);
CUDA_ARRAY3D_DESCRIPTOR format_to_driver(sn_format format, unsigned flags);

/* The number of levels down to a single texel. */
unsigned format_most_levels(sn_format format);
sn_status format_of_level(sn_format format, unsigned level, sn_format *out);
size_t texel_size(sn_format format);
/* The size of the first level, with its width in bytes. */
sn_extent format_extent(sn_format format);
/* The bytes in the first level, with no padding. */
size_t format_size(sn_format format);
