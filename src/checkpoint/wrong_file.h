/* Telling what a file is, when it is not what its name says. */
#pragma once

#include "base/status.h"

enum { SAMPLE_SIZE = 256 }; /* This much of a file's start is enough to tell. */

/* Fails with what the file seems to be and what to do about it, if its first bytes are of a known kind. `expected` is
 * what it should have been, as in "a safetensors file". The binary kinds have short marks, which a valid header's
 * length may happen to match, so call this only for a file that is known to be wrong. */
sn_status refuse_known_kind(const char *path, const char *expected, const char *bytes, size_t size);
