/* The item SN_PARCEL_ARRAYS, which has a parcel's descriptions and metadata as JSON. docs/formats.md gives its format.
 *
 * It is plain bytes until a call needs to understand it. It is then split into sections, which stay text: a description
 * is parsed each time that it is asked for, and a new one is appended. So whatever this release does not know is passed
 * on, and a mistake in one part spoils no other. Hold the parcel's lock for all of these. */
#pragma once

#include <sennet/tensor.h>

#include "base/json.h"

struct item;
struct parcel;

/* The first three are JSON values. The last has the members that we do not know, each after a comma. */
enum section { DESCRIPTIONS, READ_ONLY_NAMES, METADATA, UNKNOWN_MEMBERS, SECTION_COUNT };

struct arrays {
    struct text sections[SECTION_COUNT];
    bool is_split, is_indexed;
    size_t reindex_past; /* if the sections name an item that is missing, the parcel's count at that time, or else 0 */
    /* The item, once the sections have been added to. Its `bytes` are then null until arrays_settle(). */
    struct item *edited;
    size_t edited_index;
    struct settled *settled; /* every text that the item has had, since users may point into them */
    char **pairs;            /* each a key of the metadata, followed by its value */
    size_t pair_count, pair_capacity;
    void *keys; /* the same, as a tree for tsearch() */
    bool has_pairs;
};

void arrays_free(struct arrays *arrays);
/* Writes the `size` bytes of the edited item. */
void arrays_write(const struct arrays *arrays, void *to);
/* Makes the item's `bytes` valid, whichever item it is. */
sn_status arrays_settle(struct parcel *parcel, struct item *item);

/* Checks a user's or a sender's description, and fills in its strides. `*size` is the least that its buffer needs. */
sn_status tensor_check(const char *name, sn_tensor_info *info, uint64_t *size);
sn_status arrays_describe(struct parcel *parcel, const struct item *item, sn_tensor_info *info);

/* Calls `add`, which may add items and call arrays_add(). If it fails, the parcel is left as it was. */
sn_status arrays_edit(struct parcel *parcel, sn_status (*add)(struct parcel *, void *), void *argument);
/* Describes the item that was added last. The description has passed tensor_check(). */
void arrays_add(struct parcel *parcel, const sn_tensor_info *info);
