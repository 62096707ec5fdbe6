/* Writing a parcel as one safetensors file. */
#include <endian.h>
#include <sennet/checkpoint.h>

#include "base/json.h"
#include "checkpoint/contents.h"
#include "checkpoint/format.h"
#include "checkpoint/gather.h"
#include "checkpoint/output.h"
#include "checkpoint/progress.h"
#include "share/tensor.h"

struct saved_tensor {
    const struct tensor *tensor;
    uint64_t size; /* when dense */
    sn_buffer buffer;
};

struct save {
    struct tensor *listed;
    struct saved_tensor *tensors; /* in the order of the file */
    size_t count;
    struct progress_report report;
    struct output *output;
    char *pending; /* room for MAX_BLOCK bytes that have yet to be written */
    size_t pending_size;
    uint64_t done;
    struct device *device; /* of the stream */
    CUstream stream;
};

static void drop_stream(struct save *save) {
    if (!save->stream)
        return;
    ENTER(save->device);
    drain_and_destroy(&save->stream);
    save->stream = NULL;
}

static void save_free(struct save *save) {
    drop_stream(save);
    for (size_t i = 0; save->tensors && i < save->count; i++)
        if (save->tensors[i].buffer.id)
            handle_close(save->tensors[i].buffer.id);
    free(save->tensors);
    free(save->listed);
    free(save->pending);
}

static sn_status refuse_other_items(struct parcel *parcel) {
    static const char *const kinds[] = {
        [SN_ITEM_BYTES] = "plain bytes", [SN_ITEM_POOL] = "a pool", [SN_ITEM_EVENT] = "an event"};
    LOCK(&parcel->lock);
    for (size_t i = 0; i < parcel->count; i++) {
        const struct item *item = parcel->items[i];
        if (item->kind != SN_ITEM_BUFFER && strcmp(item->name, SN_PARCEL_ARRAYS) != 0)
            return fail(SN_UNSUPPORTED,
                        "\"%s\" is %s, and a safetensors file holds only tensors and metadata; leave it out",
                        item->name, kinds[item->kind]);
    }
    return SN_OK;
}

static sn_status check_tensor(const struct tensor *tensor, uint64_t *size) {
    const char *name = tensor->item->name;
    const sn_tensor_info *info = &tensor->info;
    if (!is_utf8(name) || strcmp(name, METADATA_KEY) == 0)
        return fail(SN_UNSUPPORTED, "the name \"%s\" %s; rename the tensor", name,
                    is_utf8(name) ? "is reserved in a safetensors file" : "is not UTF-8");
    if (!dtype_of(info->element))
        return fail(SN_UNSUPPORTED, "\"%s\" is %s, which safetensors has no type for; convert it, or save its bytes",
                    name, sn_element_name(info->element));
    if (info->element == SN_F4_E2M1FN_X2 && info->rank == 0)
        return fail(SN_UNSUPPORTED, "\"%s\" is a scalar of two 4-bit values; give it a shape of [1]", name);
    uint64_t bits = 8 * sn_element_size(info->element);
    for (size_t i = 0; i < info->rank; i++)
        if (__builtin_mul_overflow(bits, info->shape[i], &bits))
            return fail(SN_OUT_OF_RANGE, "\"%s\" would take 2^64 bits or more when it is dense", name);
    *size = bits / 8;
    return SN_OK;
}

/* With the widest elements first, every tensor is aligned, which readers that map the file need. */
static int by_alignment(const void *left, const void *right) {
    const struct tensor *a = ((const struct saved_tensor *)left)->tensor;
    const struct tensor *b = ((const struct saved_tensor *)right)->tensor;
    int order = (int)sn_element_size(b->info.element) - (int)sn_element_size(a->info.element);
    return order ? order : (a > b) - (a < b);
}

static sn_status list_tensors(struct save *save, struct parcel *parcel) {
    TRY(parcel_list_tensors(parcel, &save->listed, &save->count));
    if (save->count > MAX_TENSORS)
        return fail(SN_LIMIT, "%zu tensors are more than the %d that can be loaded again; save them in two files",
                    save->count, MAX_TENSORS);
    if (!(save->tensors = calloc(save->count + 1, sizeof *save->tensors)))
        return fail_no_memory();
    for (size_t i = 0; i < save->count; i++) {
        struct saved_tensor *saved = &save->tensors[i];
        saved->tensor = &save->listed[i];
        TRY(check_tensor(saved->tensor, &saved->size));
        if ((save->report.total += saved->size) > INT64_MAX / 2)
            return fail(SN_OUT_OF_RANGE, "\"%s\" would take the file past 2^62 bytes", saved->tensor->item->name);
    }
    qsort(save->tensors, save->count, sizeof *save->tensors, by_alignment);
    return SN_OK;
}

/* Writes a member's key, after a comma unless it is the first of its object. */
static void write_key(struct text *text, const char *key) {
    if (!text->failed && text->bytes[text->size - 1] != '{')
        text_add(text, ",", 1);
    text_quote(text, key);
    text_add(text, ":", 1);
}

static sn_status write_metadata(struct text *text, struct parcel *parcel) {
    size_t count = 0, size = 0;
    for (const char *key, *value;; count++) {
        TRY(parcel_metadata(parcel, count, &key, &value));
        if (!key)
            break;
        if ((size += pair_size(key, value)) > MAX_METADATA_SIZE)
            return fail(
                SN_LIMIT,
                "the key \"%.255s\" takes the metadata past the %d bytes that can be loaded again; save it as a tensor",
                key, MAX_METADATA_SIZE);
        if (count == 0)
            text_print(text, "\"" METADATA_KEY "\":{");
        write_key(text, key);
        text_quote(text, value);
    }
    if (count > 0)
        text_add(text, "}", 1);
    return SN_OK;
}

static void write_entry(struct text *text, const struct saved_tensor *saved, uint64_t offset) {
    const sn_tensor_info *info = &saved->tensor->info;
    write_key(text, saved->tensor->item->name);
    text_print(text, "{\"dtype\":\"%s\",\"shape\":[", dtype_of(info->element)->name);
    for (size_t i = 0; i < info->rank; i++) {
        bool is_paired = info->element == SN_F4_E2M1FN_X2 && i == info->rank - 1;
        text_print(text, "%s%" PRIu64, i > 0 ? "," : "", info->shape[i] * (is_paired ? 2 : 1));
    }
    text_print(text, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset, offset + saved->size);
}

/* Opens the file, and writes all that comes before the data. Spaces pad the header, so that the data is aligned. */
static sn_status begin_file(struct save *save, struct parcel *parcel, const char *path) {
    TEXT(text);
    text_print(&text, "%*s{", LENGTH_SIZE, "");
    TRY(write_metadata(&text, parcel));
    for (uint64_t i = 0, offset = 0; i < save->count; offset += save->tensors[i++].size)
        write_entry(&text, &save->tensors[i], offset);
    text_print(&text, "}%*s", (int)(-(text.size + 1) % 8), "");
    TRY(text_status(&text));
    size_t length = text.size - LENGTH_SIZE;
    if (length > MAX_HEADER_SIZE)
        return fail(SN_LIMIT, "the header would take %zu bytes, and the format's limit is %d; save fewer tensors",
                    length, MAX_HEADER_SIZE);
    memcpy(text.bytes, &(uint64_t){htole64(length)}, LENGTH_SIZE);
    TRY(output_open(save->output, path, text.size + save->report.total));
    return output_write(save->output, text.bytes, text.size);
}

static sn_status write_pending(struct save *save) {
    TRY(output_write(save->output, save->pending, save->pending_size));
    save->done += save->pending_size;
    save->pending_size = 0;
    return SN_OK;
}

static sn_status download(struct save *save, sn_buffer buffer, const struct block *block) {
    RESOLVE_SPAN(span, buffer);
    struct device *device = span.storage->resource.device;
    TRY(span_check(&span, device, false));
    if (device != save->device)
        drop_stream(save);
    save->device = device;
    ENTER(device);
    if (!save->stream)
        TRY(DRIVER(cuStreamCreateWithPriority, &save->stream, CU_STREAM_NON_BLOCKING, 0));
    return block_download(block, span.address, save->stream, save->pending + save->pending_size);
}

static sn_status write_block(struct save *save, sn_buffer buffer, const struct block *block) {
    uint64_t size = block_size(block);
    if (size > MAX_BLOCK) {
        struct block first, second;
        block_halve(block, &first, &second);
        TRY(write_block(save, buffer, &first));
        return write_block(save, buffer, &second);
    }
    if (size > MAX_BLOCK - save->pending_size) {
        TRY(write_pending(save));
        TRY(report_progress(&save->report, save->done));
    }
    TRY(download(save, buffer, block));
    save->pending_size += size;
    return SN_OK;
}

/* Every buffer stays open to the end, so that each allocation is imported only once. */
static sn_status open_buffers(struct save *save, struct parcel *parcel) {
    const struct storage *awaited = NULL;
    for (struct saved_tensor *saved = save->tensors; saved < save->tensors + save->count; saved++) {
        if (saved->size == 0)
            continue;
        TRY(parcel_get_buffer(parcel, saved->tensor->item->name, NULL, false, &saved->buffer));
        RESOLVE_STORAGE(storage, saved->buffer);
        if (storage != awaited)
            TRY(resource_synchronize(&storage->resource, NEVER));
        awaited = storage;
    }
    return SN_OK;
}

static sn_status write_tensors(struct save *save) {
    if (!(save->pending = malloc(smaller(MAX_BLOCK, save->report.total + 1))))
        return fail_no_memory();
    for (struct saved_tensor *saved = save->tensors; saved < save->tensors + save->count; saved++) {
        if (saved->size == 0)
            continue;
        struct block whole = whole_block(&saved->tensor->info);
        TRY(write_block(save, saved->buffer, &whole));
    }
    return write_pending(save);
}

static sn_status save_parcel(sn_parcel parcel, const char *path, const sn_save_options *options) {
    RESOLVE(parcel, p, parcel);
    REQUIRE(path);
    READ_STRUCT(sn_save_options, chosen, options);
    if (chosen.reserved)
        return fail(SN_UNSUPPORTED, "sn_save_options sets a field that this sennet does not know; update it");
    OUTPUT(output);
    __attribute__((cleanup(save_free))) struct save save = {.report = {chosen.progress, chosen.argument},
                                                            .output = &output};
    TRY(refuse_other_items(p));
    TRY(list_tensors(&save, p));
    if (save.report.total > 0)
        TRY(report_progress(&save.report, 0));
    TRY(open_buffers(&save, p));
    TRY(begin_file(&save, p, path));
    TRY(write_tensors(&save));
    TRY(output_sync(&output));
    TRY(report_progress(&save.report, save.report.total));
    return output_commit(&output);
}

sn_status sn_parcel_save(sn_parcel parcel, const char *path) {
    BEGIN();
    return save_parcel(parcel, path, NULL);
}

sn_status sn_parcel_save_with(sn_parcel parcel, const char *path, const sn_save_options *options) {
    BEGIN();
    return save_parcel(parcel, path, options);
}
