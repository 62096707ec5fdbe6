/* Moving a checkpoint's bytes from its files to the device. */
#pragma once

#include "checkpoint/contents.h"
#include "checkpoint/input.h"
#include "checkpoint/progress.h"
#include "share/packing.h"

/* Fills each of the packing's buffers with the tensor of the same index, and returns when all have arrived. It reports
 * progress between the first and the last report, which are the caller's. */
sn_status read_tensors(const struct input *shards, const struct stored_tensor *tensors, const struct packing *packing,
                       struct progress_report *report);
