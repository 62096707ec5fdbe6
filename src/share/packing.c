#include "share/packing.h"

#include <sennet/tensor.h>

#include "runtime/memory/range.h"
#include "share/route.h"

void packing_free(struct packing *packing) {
    for (size_t i = 0; i < packing->allocation_count; i++) {
        unref(packing->allocations[i].grant);
        unref(packing->allocations[i].storage);
    }
    free(packing->allocations);
    free(packing->buffers);
    free(packing->by_place);
}

void drain_and_destroy(CUstream *stream) {
    if (*stream) {
        driver.cuStreamSynchronize(*stream);
        driver.cuStreamDestroy(*stream);
    }
}

sn_status packing_begin(struct packing *packing, size_t count) {
    packing->buffers = calloc(count + 1, sizeof *packing->buffers);
    packing->by_place = calloc(count + 1, sizeof(struct packed *));
    if (!packing->buffers || !packing->by_place)
        return fail_no_memory();
    packing->count = count;
    return SN_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(struct packed *const *)a)->name, (*(struct packed *const *)b)->name);
}

static void order_buffers(struct packing *packing) {
    for (size_t i = 0; i < packing->count; i++)
        packing->by_place[i] = &packing->buffers[i];
    if (packing->buffers->name)
        qsort(packing->by_place, packing->count, sizeof(struct packed *), compare_names);
}

/* An empty buffer lies at the start of the first allocation. */
static sn_status place_buffers(struct packing *packing, size_t *total) {
    size_t capacity = 0;
    struct allocation *last = NULL;
    for (size_t i = 0; i < packing->count; i++) {
        struct packed *buffer = packing->by_place[i];
        TRY(check_allocation_size(buffer->size ? buffer->size : 1));
        *total += buffer->size;
        if (!last || (last->size > 0 && buffer->size > 0 &&
                      !fits(round_up(last->size, PACKING_ALIGNMENT), buffer->size, PACKING_ALLOCATION_SIZE))) {
            TRY(MAKE_ROOM(packing->allocations, packing->allocation_count, capacity));
            *(last = &packing->allocations[packing->allocation_count++]) = (struct allocation){0};
        }
        if (buffer->size == 0)
            continue;
        buffer->allocation = packing->allocation_count - 1;
        buffer->offset = round_up(last->size, PACKING_ALIGNMENT);
        last->size = buffer->offset + buffer->size;
        if (last->first_gap == buffer->offset)
            last->first_gap = last->size;
    }
    return SN_OK;
}

/* An importer can read a whole allocation, so its gaps must not show what was there before. One fill from the first gap
 * to the end costs less than one for each gap. */
static sn_status allocate(struct allocation *allocation, struct device *device, CUstream stream) {
    size_t size = round_up(allocation->size ? allocation->size : 1, device->page_size), gap = allocation->first_gap;
    TRY(shared_create(device, size, &allocation->storage));
    return gap == size ? SN_OK : DRIVER(cuMemsetD8Async, allocation->storage->address + gap, 0, size - gap, stream);
}

sn_status packing_allocate(struct packing *packing, struct device *device) {
    if (packing->count == 0)
        return SN_OK;
    size_t total = 0, made = 0;
    order_buffers(packing);
    TRY(place_buffers(packing, &total));
    ENTER(device);
    SCRATCH_STREAM(stream);
    for (size_t i = 0; i < packing->allocation_count; made += packing->allocations[i++].size) {
        sn_status status = allocate(&packing->allocations[i], device, stream);
        if (status == SN_OUT_OF_MEMORY)
            explain_more("; the tensors take %zu bytes, and there was room for %zu", total, made);
        TRY(status);
    }
    return DRIVER(cuStreamSynchronize, stream);
}

sn_status packing_export(struct packing *packing) {
    for (size_t i = 0; i < packing->allocation_count; i++) {
        struct allocation *allocation = &packing->allocations[i];
        struct span whole = {.storage = allocation->storage, .size = allocation->storage->size};
        TRY(export_buffer(&whole, &(struct grant_table){0}, &allocation->grant, &(uint64_t){0}));
    }
    return SN_OK;
}

void packing_close(const struct packing *packing, sn_buffer *handles) {
    for (size_t i = 0; i < packing->count && handles[i].id; i++) {
        handle_close(handles[i].id);
        handles[i].id = 0;
    }
}

sn_status packing_open(const struct packing *packing, sn_buffer *out) {
    sn_status status = SN_OK;
    for (size_t i = 0; i < packing->count && status == SN_OK; i++) {
        const struct packed *buffer = &packing->buffers[i];
        status = buffer_open(ref(packing->allocations[buffer->allocation].storage),
                             (struct view){buffer->offset, buffer->size}, &out[i]);
    }
    if (status != SN_OK)
        packing_close(packing, out);
    return status;
}

sn_status sn_buffer_create_packed(sn_device device, size_t count, const uint64_t *sizes, sn_buffer *out) {
    clear_output(out, count <= SN_PARCEL_MAX_ITEMS ? count * sizeof *out : 0);
    BEGIN();
    RESOLVE_DEVICE(d, device);
    if (count > SN_PARCEL_MAX_ITEMS)
        return fail(SN_LIMIT, "%zu buffers are more than the %d that a parcel holds", count, SN_PARCEL_MAX_ITEMS);
    if (count == 0)
        return SN_OK;
    REQUIRE(sizes);
    REQUIRE(out);
    PACKING(packing);
    TRY(packing_begin(&packing, count));
    for (size_t i = 0; i < count; i++)
        packing.buffers[i].size = sizes[i];
    TRY(packing_allocate(&packing, d));
    return packing_open(&packing, out);
}
