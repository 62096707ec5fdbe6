/* Chooses between the driver and staging for copies of middling size, by timing both. Which is quicker there depends on
 * the host's memory, on how long its threads take to wake, and on what else it is running. */
#pragma once

#include "base/util.h"

/* Smaller copies are over before the workers could wake. For larger ones, staging always wins. */
#define STAGING_MIN_SIZE ((size_t)2 << 20)
#define STAGING_SURE_SIZE ((size_t)32 << 20)

bool chooser_says_stage(size_t size, bool upload);
void chooser_note(size_t size, bool upload, bool was_staged, int64_t nanoseconds);
