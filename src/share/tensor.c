/* Putting tensors into parcels, and getting them out. */
#include "share/tensor.h"

#include <inttypes.h>

#include "base/clock.h"

static sn_status check_tensor(const char *name, sn_tensor_info *info, uint64_t *size) {
    TRY(check_item_name(name));
    if (strcmp(name, SN_PARCEL_ARRAYS) == 0)
        return fail(SN_IN_USE, "the name \"%s\" is taken by the descriptions of the tensors", name);
    return tensor_check(name, info, size);
}

static sn_status read_info(const sn_tensor_info *info, sn_tensor_info *out) {
    REQUIRE(info);
    READ_STRUCT(sn_tensor_info, ours, info);
    *out = ours;
    return SN_OK;
}

static sn_status add_tensor(struct parcel *parcel, void *argument) {
    const struct tensor *tensor = argument;
    TRY(parcel_add_granted(parcel, *tensor->item, tensor->grant));
    arrays_add(parcel, &tensor->info);
    return SN_OK;
}

sn_status sn_parcel_put_tensor(sn_parcel parcel, const char *name, sn_buffer buffer, const sn_tensor_info *info,
                               const sn_export_options *options) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    RESOLVE_STORAGE(storage, buffer);
    READ_STRUCT(sn_export_options, chosen, options);
    struct item item = {SN_ITEM_BUFFER, chosen.read_only, .name = name};
    struct tensor tensor = {&item};
    uint64_t size;
    TRY(read_info(info, &tensor.info));
    TRY(check_tensor(name, &tensor.info, &size));
    UNREFFED struct grant *grant = NULL;
    TRY(grant_buffer(p, buffer, &item, &grant, &tensor.info.read_only));
    if (size > item.size)
        return fail(SN_OUT_OF_RANGE, "\"%s\" takes %" PRIu64 " bytes, but the buffer has %" PRIu64, name, size,
                    item.size);
    if (!chosen.no_wait)
        TRY(resource_synchronize(&storage->resource, NEVER));
    tensor.grant = grant;
    LOCK(&p->lock);
    return arrays_edit(p, add_tensor, &tensor);
}

struct batch {
    const char *const *names;
    const sn_tensor_info *infos;
    bool read_only;
    const struct packing *packing;
};

static sn_status add_batch(struct parcel *parcel, void *argument) {
    const struct batch *batch = argument;
    for (size_t i = 0; i < batch->packing->count; i++) {
        const struct packed *buffer = &batch->packing->buffers[i];
        struct item item = {SN_ITEM_BUFFER, batch->read_only, 0, buffer->offset, buffer->size, batch->names[i]};
        struct grant *grant = batch->packing->allocations[buffer->allocation].grant;
        TRY(add_tensor(parcel, &(struct tensor){&item, grant, batch->infos[i]}));
    }
    return SN_OK;
}

static sn_status pack_tensors(struct device *device, size_t count, const char *const *names, sn_tensor_info *infos,
                              struct packing *out) {
    TRY(packing_begin(out, count));
    for (size_t i = 0; i < count; i++) {
        uint64_t size;
        TRY(check_tensor(names[i], &infos[i], &size));
        out->buffers[i] = (struct packed){names[i], .size = size};
    }
    TRY(packing_allocate(out, device));
    return packing_export(out);
}

sn_status parcel_add_tensors(struct parcel *parcel, struct device *device, size_t count, const char *const *names,
                             sn_tensor_info *infos, bool read_only, struct packing *out) {
    TRY(pack_tensors(device, count, names, infos, out));
    LOCK(&parcel->lock);
    return count ? arrays_edit(parcel, add_batch, &(struct batch){names, infos, read_only, out}) : SN_OK;
}

sn_status sn_parcel_add_tensors(sn_parcel parcel, sn_device device, size_t count, const char *const *names,
                                const sn_tensor_info *const *infos, const sn_export_options *options, sn_buffer *out) {
    clear_output(out, count <= SN_PARCEL_MAX_ITEMS ? count * sizeof *out : 0);
    BEGIN();
    RESOLVE(parcel, p, parcel);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_export_options, chosen, options);
    if (count == 0)
        return SN_OK;
    if (count >= SN_PARCEL_MAX_ITEMS)
        return fail(SN_LIMIT, "%zu tensors are more than the %d that a parcel holds", count, SN_PARCEL_MAX_ITEMS - 1);
    REQUIRE(names);
    REQUIRE(infos);
    REQUIRE(out);
    FREED sn_tensor_info *ours = calloc(count, sizeof *ours);
    if (!ours)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++)
        TRY(read_info(infos[i], &ours[i]));
    PACKING(packing);
    TRY(pack_tensors(d, count, names, ours, &packing));
    TRY(packing_open(&packing, out));
    LOCK(&p->lock);
    sn_status status = arrays_edit(p, add_batch, &(struct batch){names, ours, chosen.read_only, &packing});
    if (status != SN_OK)
        packing_close(&packing, out);
    return status;
}

static sn_status describe(struct parcel *parcel, const struct item *item, struct tensor *out) {
    out->item = item;
    out->grant = parcel->grants.items[item->grant];
    return arrays_describe(parcel, item, &out->info);
}

sn_status parcel_find_tensor(struct parcel *parcel, const char *name, struct tensor *out) {
    LOCK(&parcel->lock);
    struct item *item;
    TRY(parcel_require(parcel, name, SN_ITEM_BUFFER, &item));
    return describe(parcel, item, out);
}

sn_status parcel_list_tensors(struct parcel *parcel, struct tensor **out, size_t *count) {
    LOCK(&parcel->lock);
    FREED struct tensor *tensors = calloc(parcel->count + 1, sizeof *tensors);
    if (!tensors)
        return fail_no_memory();
    *count = 0;
    for (size_t i = 0; i < parcel->count; i++)
        if (parcel->items[i]->kind == SN_ITEM_BUFFER)
            TRY(describe(parcel, parcel->items[i], &tensors[(*count)++]));
    *out = TAKE(tensors);
    return SN_OK;
}

sn_status sn_parcel_describe_tensor(sn_parcel parcel, const char *name, sn_tensor_info *info) {
    BEGIN_WITH_STRUCT(sn_tensor_info, info);
    RESOLVE(parcel, p, parcel);
    struct tensor tensor;
    TRY(parcel_find_tensor(p, name, &tensor));
    WRITE_STRUCT(info, tensor.info);
    return SN_OK;
}

sn_status sn_parcel_get_tensor(sn_parcel parcel, const char *name, const sn_import_options *options, sn_buffer *out,
                               sn_tensor_info *info) {
    BEGIN_WITH_OUTPUT(out);
    if (info) {
        CLEAR_STRUCT(sn_tensor_info, info);
    }
    RESOLVE(parcel, p, parcel);
    struct tensor tensor;
    TRY(parcel_find_tensor(p, name, &tensor));
    TRY(parcel_get_buffer(p, name, options, tensor.info.read_only, out));
    if (info)
        WRITE_STRUCT(info, tensor.info);
    return SN_OK;
}

sn_status sn_parcel_put_metadata(sn_parcel parcel, const char *key, const char *value) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    REQUIRE(key);
    REQUIRE(value);
    return parcel_put_metadata(p, key, value);
}

sn_status sn_parcel_metadata(sn_parcel parcel, size_t index, const char **key, const char **value) {
    CLEAR(value);
    BEGIN_WITH_OUTPUT(key);
    REQUIRE(value);
    RESOLVE(parcel, p, parcel);
    TRY(parcel_metadata(p, index, key, value));
    return *key ? SN_OK : fail(SN_OUT_OF_RANGE, "the parcel's metadata has no pair %zu", index);
}
