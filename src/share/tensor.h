/* Tensors in parcels, for the rest of the library. Each of these takes the parcel's lock itself. */
#pragma once

#include "share/packing.h"
#include "share/parcel.h"

/* Adds `count` tensors in new memory, or nothing. Tensor i is then to be written at packed_address(out, i). It checks
 * the names, and passes the descriptions through tensor_check(), which changes them. Declare `out` with PACKING. */
sn_status parcel_add_tensors(struct parcel *parcel, struct device *device, size_t count, const char *const *names,
                             sn_tensor_info *infos, bool read_only, struct packing *out);

/* A buffer item with its description. The pointers last as long as the parcel. */
struct tensor {
    const struct item *item; /* its name, and its buffer's offset and size within the grant */
    struct grant *grant;
    sn_tensor_info info;
};

sn_status parcel_find_tensor(struct parcel *parcel, const char *name, struct tensor *out);
/* Gives every buffer item, in order, in an array that the caller frees. */
sn_status parcel_list_tensors(struct parcel *parcel, struct tensor **out, size_t *count);

/* arrays.c. The strings last as long as the parcel. Past the last pair, they are null. */
sn_status parcel_put_metadata(struct parcel *parcel, const char *key, const char *value);
sn_status parcel_metadata(struct parcel *parcel, size_t index, const char **key, const char **value);

/* snapshot.c */

/* sn_parcel_copy(). `device` may be null. The deadline is for the work that is queued on the buffers, not for the copy,
 * and the time spent waiting for that work is added to `*waited`. A parcel of bytes alone does not start CUDA. */
sn_status parcel_copy(struct parcel *parcel, struct device *device, bool read_only, int64_t deadline, int64_t *waited,
                      struct parcel **out);

enum item_access { ITEMS_UNCHANGED, ITEMS_READ_ONLY, ITEMS_WRITABLE };

/* Makes a parcel with the same items, descriptions and metadata, without starting CUDA. `grants` has one grant for each
 * of the parcel's, in order, and each as large as its items need. If it is null, the grants stay the same. */
sn_status parcel_clone(struct parcel *parcel, struct grant *const *grants, enum item_access access,
                       struct parcel **out);
