#include "runtime/kernel/texture_object.h"

sn_status texture_object_open(uint64_t id, enum kind kind, struct device *device, struct span *own,
                              struct span *memory) {
    TRY(span_open_as(id, kind, kind == KIND_texture ? "texture" : "surface", own));
    TRY(span_check(own, device, false));
    const struct texture_object *texture_object = (struct texture_object *)own->storage;
    if (span_open_as(texture_object->memory, own->storage->origin ? KIND_array : KIND_buffer, "memory", memory) !=
        SN_OK)
        return fail(SN_BAD_HANDLE, "%s",
                    handle_is_live(id) ? "the texture is over a frame that was published"
                                       : "the handle has just been released");
    return span_check(memory, device, false);
}
