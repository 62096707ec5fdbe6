/* Loading a checkpoint in two steps, so that a store can see whether the files have changed before it reads them.
 *
 *     UNREFFED struct checkpoint *checkpoint = NULL;
 *     TRY(checkpoint_open(path, &options, &checkpoint));
 *     if (strcmp(checkpoint_fingerprint(checkpoint), stored) != 0)
 *         TRY(checkpoint_load(checkpoint, device, &parcel));
 */
#pragma once

#include <sennet/checkpoint.h>

#include "runtime/core/device.h"
#include "share/parcel.h"

enum { FINGERPRINT_SIZE = 17 }; /* 16 hexadecimal digits and a zero */

struct checkpoint; /* an object: drop it with unref() */

/* Finds the files, checks their headers, and calls the filter. It does not start CUDA. `options` is not null, and has
 * been through READ_STRUCT. */
sn_status checkpoint_open(const char *path, const sn_load_options *options, struct checkpoint **out);

/* A digest of each file's identity, size, mtime and ctime, and of the names that the filter kept. */
const char *checkpoint_fingerprint(const struct checkpoint *checkpoint);

/* Whether the filter has rejected every tensor. */
bool checkpoint_is_filtered_away(const struct checkpoint *checkpoint);

/* Reads the files that the fingerprint describes, or fails if they have changed. It calls the progress callback, so
 * hold no lock. The device has been started. */
sn_status checkpoint_load(const struct checkpoint *checkpoint, struct device *device, struct parcel **out);
