/* Reading and checking the header of one safetensors file. */
#pragma once

#include "checkpoint/contents.h"
#include "checkpoint/input.h"

/* Adds the file's metadata to `contents`, and the tensors that the filter keeps, as those of `shard`. */
sn_status header_read(const struct input *file, size_t shard, struct filter filter, struct contents *contents);
