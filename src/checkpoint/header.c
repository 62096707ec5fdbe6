/* The rules are those of the safetensors package, except that a name may not appear twice. Every tensor is checked,
 * even one that the filter leaves out. */
#include "checkpoint/header.h"

#include <endian.h>
#include <inttypes.h>

#include "base/json.h"
#include "checkpoint/format.h"
#include "checkpoint/wrong_file.h"

/* Where a tensor lies in the data that follows the header. */
struct extent {
    const char *name;
    uint64_t begin, end;
};

struct header {
    const char *path;
    uint64_t data_offset, file_size;
    size_t shard;
    struct filter filter;
    struct contents *contents;
    /* Where the next name is kept. A header may hold 100 MB of names, so they overwrite the text that has been read. */
    char *names;
    struct extent *extents;
    size_t count, capacity;
    bool has_metadata;
};

/* A tensor as the header gives it. */
struct entry {
    struct extent extent;
    const struct dtype *dtype; /* null if the format has no such type */
    char dtype_name[32];
    size_t rank;
    uint64_t shape[SN_MAX_RANK], values;
    bool overflows;
};

#define REMEDY "; download or copy it again"
#define fail_damaged(header, format, ...) \
    fail(SN_BAD_MESSAGE, "\"%s\" is damaged: " format, (header)->path, __VA_ARGS__)

static sn_status read_dtype(struct json *json, struct entry *entry) {
    const char *name;
    TRY(json_string(json, &name));
    entry->dtype = dtype_named(name);
    memcpy(entry->dtype_name, name, strnlen(name, sizeof entry->dtype_name - 1));
    return SN_OK;
}

static sn_status read_shape(struct json *json, struct entry *entry) {
    TRY(json_enter(json, JSON_ARRAY));
    JSON_EACH(json) {
        uint64_t length;
        TRY(json_unsigned(json, &length));
        entry->overflows |= __builtin_mul_overflow(entry->values, length, &entry->values);
        if (entry->rank++ < SN_MAX_RANK)
            entry->shape[entry->rank - 1] = length;
    }
    return SN_OK;
}

static sn_status read_offsets(struct json *json, struct entry *entry) {
    size_t count = 0;
    TRY(json_enter(json, JSON_ARRAY));
    JSON_EACH(json) {
        if (++count > 2)
            break;
        TRY(json_unsigned(json, count == 1 ? &entry->extent.begin : &entry->extent.end));
    }
    return count == 2 ? SN_OK : json_fail(json, "\"data_offsets\" should be two numbers");
}

static sn_status read_entry(struct json *json, struct entry *entry) {
    struct {
        const char *key;
        sn_status (*read)(struct json *, struct entry *);
        bool seen;
    } fields[] = {{"dtype", read_dtype}, {"shape", read_shape}, {"data_offsets", read_offsets}};
    TRY(json_enter(json, JSON_OBJECT));
    JSON_EACH(json) {
        size_t i = 0;
        while (i < COUNT_OF(fields) && !json_key_is(json, fields[i].key))
            i++;
        if (i == COUNT_OF(fields)) {
            TRY(json_skip(json));
            continue;
        }
        if (fields[i].seen)
            return json_fail(json, "\"%s\" appears twice", fields[i].key);
        fields[i].seen = true;
        TRY(fields[i].read(json, entry));
    }
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!fields[i].seen)
            return json_fail(json, "\"%s\" is missing", fields[i].key);
    return SN_OK;
}

static sn_status check_size(const struct header *header, const struct entry *entry) {
    const struct extent *extent = &entry->extent;
    if (extent->end < extent->begin)
        return fail_damaged(header, "tensor \"%.255s\" ends at offset %" PRIu64 ", before it begins at %" PRIu64,
                            extent->name, extent->end, extent->begin);
    if (!entry->dtype)
        return SN_OK;
    uint64_t bits, size = extent->end - extent->begin;
    if (entry->overflows || __builtin_mul_overflow(entry->values, entry->dtype->bits, &bits))
        return fail_damaged(header, "the shape of tensor \"%.255s\" overflows 64 bits", extent->name);
    if (bits % 8 != 0)
        return fail_damaged(header, "tensor \"%.255s\" has %" PRIu64 " values of %s, which are not whole bytes",
                            extent->name, entry->values, entry->dtype_name);
    if (bits / 8 != size)
        return fail_damaged(
            header, "the shape of tensor \"%.255s\" needs %" PRIu64 " bytes of %s, but its offsets give %" PRIu64,
            extent->name, bits / 8, entry->dtype_name, size);
    return SN_OK;
}

#define fail_to_keep(status, header, entry, format, ...)                                                \
    fail(status, "in \"%s\", tensor \"%.255s\" " format "; leave it out with a filter", (header)->path, \
         (entry)->extent.name, __VA_ARGS__)

static sn_status keep(struct header *header, const struct entry *entry) {
    if (!entry->dtype)
        return fail_to_keep(SN_UNSUPPORTED, header, entry, "has the unknown type \"%s\"", entry->dtype_name);
    if (entry->dtype->lacks_element)
        return fail_to_keep(SN_UNSUPPORTED, header, entry, "is of type %s, which has no sn_element", entry->dtype_name);
    if (entry->rank > SN_MAX_RANK)
        return fail_to_keep(SN_LIMIT, header, entry, "has %zu dimensions, and the limit is %d", entry->rank,
                            SN_MAX_RANK);
    struct stored_tensor tensor = {.name = (char *)entry->extent.name,
                                   .shard = header->shard,
                                   .offset = header->data_offset + entry->extent.begin,
                                   .size = entry->extent.end - entry->extent.begin,
                                   .element = entry->dtype->element,
                                   .rank = (uint32_t)entry->rank};
    memcpy(tensor.shape, entry->shape, sizeof tensor.shape);
    if (tensor.element == SN_F4_E2M1FN_X2) { /* It is no scalar, since one value is not a whole byte. */
        uint64_t *last = &tensor.shape[tensor.rank - 1];
        if (*last % 2 != 0)
            return fail_to_keep(SN_UNSUPPORTED, header, entry,
                                "has rows of %" PRIu64 " values of F4, which are not whole bytes", *last);
        *last /= 2;
    }
    return contents_add_tensor(header->contents, header->path, &tensor);
}

static sn_status read_tensor(struct header *header, struct json *json) {
    const char *name;
    TRY(json_key(json, &name));
    struct entry entry = {.extent.name = header->names, .values = 1};
    header->names = stpcpy(header->names, name) + 1;
    sn_status status = read_entry(json, &entry);
    if (status == SN_BAD_MESSAGE)
        explain_more(", in tensor \"%.255s\"", entry.extent.name);
    TRY(status);
    TRY(check_size(header, &entry));
    TRY(MAKE_ROOM(header->extents, header->count, header->capacity));
    header->extents[header->count++] = entry.extent;
    return header->filter.keeps(entry.extent.name, header->filter.argument) ? keep(header, &entry) : SN_OK;
}

static sn_status read_metadata(struct header *header, struct json *json) {
    if (header->has_metadata)
        return json_fail(json, "\"" METADATA_KEY "\" appears twice");
    header->has_metadata = true;
    if (json_peek(json) == JSON_NULL)
        return json_skip(json);
    if (json_peek(json) != JSON_OBJECT)
        return json_fail(json, "\"" METADATA_KEY "\" should be an object");
    TRY(json_enter(json, JSON_OBJECT));
    JSON_EACH(json) {
        const char *key, *value;
        TRY(json_key(json, &key));
        if (json_peek(json) != JSON_STRING)
            return json_fail(json, "\"%.255s\" in \"" METADATA_KEY "\" should be a string", key);
        TRY(json_string(json, &value));
        TRY(contents_set_metadata(header->contents, header->path, key, value));
    }
    return SN_OK;
}

static sn_status read_json(struct header *header, const char *text, size_t size) {
    TEXT(what);
    text_print(&what, "the header of \"%s\"", header->path);
    TRY(text_status(&what));
    JSON_READER(json, text, size, what.bytes);
    TRY(json_enter(&json, JSON_OBJECT));
    JSON_EACH(&json) {
        TRY(json_key_is(&json, METADATA_KEY) ? read_metadata(header, &json) : read_tensor(header, &json));
    }
    return json_finish(&json);
}

static int compare(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct extent *)a)->name, ((const struct extent *)b)->name);
}

static int by_extent(const void *left, const void *right) {
    const struct extent *a = left, *b = right;
    return a->begin != b->begin ? compare(a->begin, b->begin) : compare(a->end, b->end);
}

/* Only empty tensors can tie, and their names then decide. */
static int by_place(const void *left, const void *right) {
    const struct stored_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return compare(a->offset, b->offset);
    return a->size != b->size ? compare(a->size, b->size) : strcmp(a->name, b->name);
}

static sn_status check_names(struct header *header) {
    sort(header->extents, header->count, sizeof *header->extents, by_name);
    for (size_t i = 1; i < header->count; i++)
        if (by_name(&header->extents[i - 1], &header->extents[i]) == 0)
            return fail_damaged(header, "tensor \"%.255s\" appears twice", header->extents[i].name);
    return SN_OK;
}

/* The tensors must cover the data exactly. */
static sn_status check_extents(struct header *header) {
    sort(header->extents, header->count, sizeof *header->extents, by_extent);
    uint64_t data_size = header->file_size - header->data_offset, end = 0;
    const char *last = NULL, *first_cut = NULL;
    for (size_t i = 0; i < header->count; i++) {
        const struct extent *extent = &header->extents[i];
        if (extent->begin < end)
            return fail_damaged(header, "tensor \"%.255s\" overlaps tensor \"%.255s\"", extent->name, last);
        if (extent->begin > end)
            return fail_damaged(header, "there is a hole of %" PRIu64 " bytes before tensor \"%.255s\"",
                                extent->begin - end, extent->name);
        end = extent->end;
        last = extent->name;
        if (end > data_size && !first_cut)
            first_cut = last;
    }
    uint64_t expected = header->data_offset + smaller(end, UINT64_MAX - header->data_offset);
    if (first_cut)
        return fail(SN_BAD_MESSAGE,
                    "\"%s\" is cut short: it should have %" PRIu64 " bytes, but has %" PRIu64
                    ", so tensor \"%.255s\" passes its end",
                    header->path, expected, header->file_size, first_cut);
    if (end == data_size)
        return SN_OK;
    explain("\"%s\" is too long: it should have %" PRIu64 " bytes, but has %" PRIu64, header->path, expected,
            header->file_size);
    if (last)
        explain_more(", with trailing bytes after tensor \"%.255s\"", last);
    return SN_BAD_MESSAGE;
}

static sn_status read_and_check(struct header *header, const char *text, size_t size) {
    TRY(read_json(header, text, size));
    TRY(check_names(header));
    return check_extents(header);
}

/* Gives the header's size, if the file begins as a safetensors file does and is long enough to hold that header. */
static sn_status read_length(const struct input *file, size_t *out) {
    char sample[SAMPLE_SIZE + 1] = "";
    uint64_t file_size = input_size(file), length;
    size_t size = smaller(file_size, SAMPLE_SIZE);
    TRY(input_read(file, 0, sample, size));
    memcpy(&length, sample, LENGTH_SIZE);
    length = le64toh(length);
    size_t first = LENGTH_SIZE + strspn(sample + LENGTH_SIZE, " \t\r\n");
    bool begins_well = first >= size || sample[first] == '{';
    if (size < LENGTH_SIZE || length > MAX_HEADER_SIZE || !begins_well)
        TRY(refuse_known_kind(file->path, "a safetensors file", sample, size));
    if (size < LENGTH_SIZE)
        return fail(SN_BAD_MESSAGE, "\"%s\" is cut short: it should have more than %d bytes, but has %zu" REMEDY,
                    file->path, LENGTH_SIZE, size);
    if (length > MAX_HEADER_SIZE)
        return fail(SN_BAD_MESSAGE,
                    "\"%s\" is damaged, or is not a safetensors file: it states a header of %" PRIu64
                    " bytes, and the format's limit is %d" REMEDY,
                    file->path, length, MAX_HEADER_SIZE);
    if (!begins_well)
        return fail(SN_BAD_MESSAGE,
                    "\"%s\" is damaged, or is not a safetensors file: its header is not a JSON object" REMEDY,
                    file->path);
    if (length > file_size - LENGTH_SIZE)
        return fail(SN_BAD_MESSAGE,
                    "\"%s\" is cut short: it should have %" PRIu64
                    " bytes up to the end of its header, but has %" PRIu64 REMEDY,
                    file->path, LENGTH_SIZE + length, file_size);
    *out = length;
    return SN_OK;
}

static void header_free(struct header *header) {
    free(header->extents);
}

sn_status header_read(const struct input *file, size_t shard, struct filter filter, struct contents *contents) {
    size_t size, first = contents->count;
    TRY(read_length(file, &size));
    FREED char *text = malloc(size + 1);
    if (!text)
        return fail_no_memory();
    TRY(input_read(file, LENGTH_SIZE, text, size));
    __attribute__((cleanup(header_free))) struct header header = {
        file->path, LENGTH_SIZE + size, input_size(file), shard, filter, contents, text};
    sn_status status = read_and_check(&header, text, size);
    if (status == SN_BAD_MESSAGE)
        explain_more(REMEDY);
    TRY(status);
    if (contents->count > first)
        sort(contents->tensors + first, contents->count - first, sizeof *contents->tensors, by_place);
    return SN_OK;
}
