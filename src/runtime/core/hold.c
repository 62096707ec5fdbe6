#include "runtime/core/hold.h"

sn_status holds_add(struct holds *holds, struct hold hold) {
    TRY(MAKE_ROOM(holds->items, holds->count, holds->capacity));
    ref(hold.object);
    holds->items[holds->count++] = hold;
    return SN_OK;
}

sn_status holds_add_all(struct holds *holds, const struct holds *from, bool renumber, uint32_t node) {
    for (size_t i = 0; i < from->count; i++) {
        struct hold hold = from->items[i];
        hold.node = renumber ? node : hold.node;
        TRY(holds_add(holds, hold));
    }
    return SN_OK;
}

void holds_truncate(struct holds *holds, size_t count) {
    while (holds->count > count)
        unref(holds->items[--holds->count].object);
}

void holds_free(struct holds *holds) {
    holds_truncate(holds, 0);
    free(TAKE(holds->items));
    holds->capacity = 0;
}
