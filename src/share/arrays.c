#include "share/arrays.h"

#include <inttypes.h>
#include <search.h>

#include "base/element.h"
#include "share/tensor.h"
#include "share/wire.h"

enum { VERSION = 1 };

static const struct {
    const char *key, *empty;
    const char *lead; /* what is written before it */
} layout[SECTION_COUNT] = {[DESCRIPTIONS] = {"arrays", "{}", "{\"version\":1,\"arrays\":"},
                           [READ_ONLY_NAMES] = {"read_only", "[]", ",\"read_only\":"},
                           [METADATA] = {"metadata", "{}", ",\"metadata\":"},
                           [UNKNOWN_MEMBERS] = {NULL, "", ""}};

struct settled {
    struct settled *older;
    _Alignas(max_align_t) char bytes[];
};

/* Names need not be UTF-8, so they may have escaped bytes. */
#define READER(name, bytes, size, what)   \
    JSON_READER(name, bytes, size, what); \
    (name).allows_escaped_bytes = true
#define SECTION_READER(name, section, key) \
    READER(name, (section)->bytes, (section)->size, "\"" key "\" in the parcel's \"" SN_PARCEL_ARRAYS "\"")

static void forget_pairs(struct arrays *arrays) {
    tdestroy(TAKE(arrays->keys), free);
    arrays->pair_count = 0;
}

void arrays_free(struct arrays *arrays) {
    for (size_t i = 0; i < SECTION_COUNT; i++)
        text_free(&arrays->sections[i]);
    for (struct settled *text = arrays->settled, *older; text; text = older) {
        older = text->older;
        free(text);
    }
    forget_pairs(arrays);
    free(arrays->pairs);
}

static size_t written_size(const struct arrays *arrays) {
    size_t size = 1;
    for (size_t i = 0; i < SECTION_COUNT; i++)
        size += strlen(layout[i].lead) + arrays->sections[i].size;
    return size;
}

void arrays_write(const struct arrays *arrays, void *to) {
    for (size_t i = 0; i < SECTION_COUNT; i++) {
        to = mempcpy(to, layout[i].lead, strlen(layout[i].lead));
        to = mempcpy(to, arrays->sections[i].bytes, arrays->sections[i].size);
    }
    *(char *)to = '}';
}

sn_status arrays_settle(struct parcel *parcel, struct item *item) {
    if (item->bytes)
        return SN_OK;
    struct settled *text = malloc(sizeof *text + item->size);
    if (!text)
        return fail_no_memory();
    text->older = parcel->arrays.settled;
    parcel->arrays.settled = text;
    arrays_write(&parcel->arrays, text->bytes);
    item->bytes = text->bytes;
    return SN_OK;
}

static void text_replace(struct text *text, const char *bytes, size_t size) {
    text->size = 0;
    text->failed = false;
    text_add(text, bytes, size);
}

/* `member` is where the previous member, or the opening brace, ended. */
static sn_status take_member(struct arrays *arrays, struct json *json, const char *member, unsigned *seen) {
    enum section section = 0;
    while (layout[section].key && !json_key_is(json, layout[section].key))
        section++;
    *seen |= 1U << section;
    json_peek(json);
    const char *value = json->at;
    TRY(json_skip(json));
    if (section != UNKNOWN_MEMBERS) {
        text_replace(&arrays->sections[section], value, (size_t)(json->at - value));
        return SN_OK;
    }
    member = memchr(member, '"', (size_t)(value - member));
    text_add(&arrays->sections[section], ",", 1);
    text_add(&arrays->sections[section], member, (size_t)(json->at - member));
    return SN_OK;
}

static sn_status take_members(struct arrays *arrays, const struct item *item) {
    if (item->kind != SN_ITEM_BYTES)
        return fail(SN_BAD_MESSAGE, "the parcel's \"" SN_PARCEL_ARRAYS "\" is malformed: it is not bytes");
    READER(json, item->bytes, item->size, "the parcel's \"" SN_PARCEL_ARRAYS "\"");
    uint64_t version = 0;
    unsigned seen = 0;
    TRY(json_enter(&json, JSON_OBJECT));
    const char *member = json.at;
    JSON_EACH(&json) {
        TRY(json_key_is(&json, "version") ? json_unsigned(&json, &version) : take_member(arrays, &json, member, &seen));
        member = json.at;
    }
    TRY(json_finish(&json));
    if (version > VERSION)
        return fail(SN_UNSUPPORTED, "the parcel's arrays are of version %" PRIu64 "; update sennet", version);
    if (version == 0 || !(seen & 1U << DESCRIPTIONS))
        return json_fail(&json, "it has no \"%s\"", version ? "arrays" : "version");
    return SN_OK;
}

static sn_status sections_status(const struct arrays *arrays) {
    for (size_t i = 0; i < SECTION_COUNT; i++)
        TRY(text_status(&arrays->sections[i]));
    return SN_OK;
}

/* While the parcel has no such item, the sections are empty, and the user may yet put one in as bytes. */
static sn_status split(struct parcel *parcel) {
    struct arrays *arrays = &parcel->arrays;
    if (arrays->is_split)
        return SN_OK;
    for (size_t i = 0; i < SECTION_COUNT; i++)
        text_replace(&arrays->sections[i], layout[i].empty, strlen(layout[i].empty));
    const struct item *item = parcel_find(parcel, SN_PARCEL_ARRAYS);
    if (item)
        TRY(take_members(arrays, item));
    TRY(sections_status(arrays));
    arrays->is_split = item != NULL;
    return SN_OK;
}

/* Gives null for a name that the parcel lacks so far. */
static struct item *named_item(struct parcel *parcel, const char *name) {
    struct item *item = parcel_find(parcel, name);
    if (!item)
        parcel->arrays.reindex_past = parcel->count;
    return item;
}

/* Tells each item what the sections say of it. */
static sn_status index_items(struct parcel *parcel) {
    struct arrays *arrays = &parcel->arrays;
    if (arrays->is_indexed && (!arrays->reindex_past || arrays->reindex_past == parcel->count))
        return SN_OK;
    TRY(split(parcel));
    arrays->is_indexed = false;
    arrays->reindex_past = 0;
    const char *name;
    struct item *item;
    SECTION_READER(descriptions, &arrays->sections[DESCRIPTIONS], "arrays");
    TRY(json_enter(&descriptions, JSON_OBJECT));
    JSON_EACH(&descriptions) {
        TRY(json_key(&descriptions, &name));
        if ((item = named_item(parcel, name)))
            item->description = (size_t)(descriptions.at - descriptions.start);
        TRY(json_skip(&descriptions));
    }
    SECTION_READER(names, &arrays->sections[READ_ONLY_NAMES], "read_only");
    TRY(json_enter(&names, JSON_ARRAY));
    JSON_EACH(&names) {
        TRY(json_string(&names, &name));
        if ((item = named_item(parcel, name)))
            item->is_listed_read_only = true;
    }
    arrays->is_indexed = arrays->is_split;
    return SN_OK;
}

sn_status tensor_check(const char *name, sn_tensor_info *info, uint64_t *size) {
    if (sn_element_size(info->element) == 0)
        return fail(SN_INVALID_ARGUMENT, "the element of \"%s\", %d, is not an sn_element", name, info->element);
    if (info->rank > SN_MAX_RANK)
        return fail(SN_LIMIT, "\"%s\" has %u dimensions, and the limit is %d", name, info->rank, SN_MAX_RANK);
    if (info->reserved)
        return fail(SN_UNSUPPORTED, "sn_tensor_info sets a field that this sennet does not know; update it");
    int64_t dense[SN_MAX_RANK] = {0}, low, high;
    bool has_dense = dense_strides(info->element, info->rank, info->shape, dense), fit = has_dense || info->strided;
    for (size_t i = 0; i < SN_MAX_RANK; i++) {
        info->shape[i] = i < info->rank ? info->shape[i] : 0;
        info->strides[i] = i < info->rank && info->strided ? info->strides[i] : dense[i];
        fit &= info->shape[i] <= INT64_MAX;
    }
    info->strided = !has_dense || memcmp(info->strides, dense, sizeof dense) != 0;
    if (!fit || !strided_extent(info->element, info->rank, info->shape, info->strides, &low, &high) ||
        !fits(info->offset, (uint64_t)high, INT64_MAX))
        return fail(SN_OUT_OF_RANGE, "\"%s\" would span 2^63 bytes or more", name);
    if ((int64_t)info->offset + low < 0)
        return fail(SN_OUT_OF_RANGE, "the negative strides of \"%s\" reach before the start of its buffer", name);
    *size = info->offset + (uint64_t)high;
    return SN_OK;
}

static sn_status read_numbers(struct json *json, int64_t numbers[SN_MAX_RANK], uint32_t *count) {
    TRY(json_enter(json, JSON_ARRAY));
    JSON_EACH(json) {
        if (*count == SN_MAX_RANK)
            return json_fail(json, "it has more than %d dimensions", SN_MAX_RANK);
        TRY(json_signed(json, &numbers[(*count)++]));
    }
    return SN_OK;
}

static sn_status read_element(struct json *json, sn_element *out) {
    const char *name;
    TRY(json_string(json, &name));
    for (*out = 0; sn_element_name(*out); ++*out)
        if (strcmp(sn_element_name(*out), name) == 0)
            return SN_OK;
    return json_fail(json, "\"%.40s\" is not an element type that this sennet knows", name);
}

/* Reads [shape, dtype, offset, strides]. Strides that are null, empty or left out are the dense ones. */
static sn_status read_description(struct json *json, sn_tensor_info *info) {
    size_t field = 0;
    TRY(json_enter(json, JSON_ARRAY));
    JSON_EACH(json) {
        if (field == 0)
            TRY(read_numbers(json, (int64_t *)info->shape, &info->rank));
        else if (field == 1)
            TRY(read_element(json, &info->element));
        else if (field == 2)
            TRY(json_unsigned(json, &info->offset));
        else if (field == 3 && json_peek(json) != JSON_NULL)
            TRY(read_numbers(json, info->strides, &info->strided));
        else
            TRY(json_skip(json));
        field++;
    }
    if (field < 2 || field > 4)
        return json_fail(json, "it is not a shape, a type, an offset and strides");
    if (info->strided && info->strided != info->rank)
        return json_fail(json, "it has %u strides for %u dimensions", info->strided, info->rank);
    return SN_OK;
}

sn_status arrays_describe(struct parcel *parcel, const struct item *item, sn_tensor_info *info) {
    TRY(index_items(parcel));
    *info = (sn_tensor_info){sizeof *info, .read_only = item->read_only || item->is_listed_read_only};
    if (!item->description) {
        info->rank = 1;
        info->shape[0] = item->size;
        info->strides[0] = 1;
        return SN_OK;
    }
    const struct text *all = &parcel->arrays.sections[DESCRIPTIONS];
    READER(json, all->bytes + item->description, all->size - item->description, "it");
    uint64_t size = 0;
    sn_status status = read_description(&json, info);
    if (status == SN_OUT_OF_MEMORY)
        return status;
    if (status != SN_OK || tensor_check(item->name, info, &size) != SN_OK)
        return fail(SN_BAD_MESSAGE, "the parcel's description of \"%s\" is wrong: %s", item->name, failure_reason());
    if (size > item->size)
        return fail(SN_BAD_MESSAGE,
                    "the parcel's description of \"%s\" is wrong: it takes %" PRIu64
                    " bytes, but the buffer has %" PRIu64,
                    item->name, size, item->size);
    return SN_OK;
}

/* Takes the closing bracket off a section, and leaves it ready for one more value. */
static struct text *reopen(struct text *section) {
    if (section->failed)
        return section;
    const char *last = section->bytes + --section->size - 1;
    while (strchr(" \t\r\n", *last))
        last--;
    if (last > section->bytes)
        text_add(section, ",", 1);
    return section;
}

static void write_numbers(struct text *text, const int64_t *numbers, size_t count) {
    text_add(text, "[", 1);
    for (size_t i = 0; i < count; i++)
        text_print(text, "%s%" PRId64, i ? "," : "", numbers[i]);
    text_add(text, "]", 1);
}

void arrays_add(struct parcel *parcel, const sn_tensor_info *info) {
    struct item *item = parcel->items[parcel->count - 1];
    struct text *text = reopen(&parcel->arrays.sections[DESCRIPTIONS]);
    text_quote(text, item->name);
    text_add(text, ":[", 2);
    item->description = text->size - 1;
    write_numbers(text, (const int64_t *)info->shape, info->rank);
    text_print(text, ",\"%s\",%" PRIu64 ",", sn_element_name(info->element), info->offset);
    write_numbers(text, info->strides, info->rank);
    text_add(text, "]}", 2);
    if ((item->is_listed_read_only = info->read_only)) {
        text_quote(text = reopen(&parcel->arrays.sections[READ_ONLY_NAMES]), item->name);
        text_add(text, "]", 1);
    }
}

/* Gives the item the size that its sections now have, and makes it first if need be. */
static sn_status commit(struct parcel *parcel) {
    struct arrays *arrays = &parcel->arrays;
    TRY(sections_status(arrays));
    if (!arrays->is_split)
        TRY(parcel_add(parcel, (struct item){SN_ITEM_BYTES, .name = SN_PARCEL_ARRAYS}));
    struct item *item = parcel_find(parcel, SN_PARCEL_ARRAYS);
    size_t size = written_size(arrays);
    if (!fits(wire_size(parcel) - item->size, size, SN_PARCEL_MAX_SIZE))
        return fail(SN_LIMIT, "the descriptions and metadata would take the parcel past %d bytes", SN_PARCEL_MAX_SIZE);
    parcel->items_size += size - item->size;
    item->size = size;
    item->bytes = NULL;
    while (parcel->items[arrays->edited_index] != item)
        arrays->edited_index++;
    arrays->edited = item;
    arrays->is_split = arrays->is_indexed = true;
    return SN_OK;
}

sn_status arrays_edit(struct parcel *parcel, sn_status (*add)(struct parcel *, void *), void *argument) {
    TRY(index_items(parcel));
    struct text *sections = parcel->arrays.sections;
    size_t count = parcel->count, grant_count = parcel->grants.count, sizes[UNKNOWN_MEMBERS];
    char closers[UNKNOWN_MEMBERS];
    for (size_t i = 0; i < UNKNOWN_MEMBERS; i++) {
        sizes[i] = sections[i].size;
        closers[i] = sections[i].bytes[sizes[i] - 1];
    }
    sn_status status = add(parcel, argument);
    if (status == SN_OK && (status = commit(parcel)) == SN_OK)
        return SN_OK;
    for (size_t i = 0; i < UNKNOWN_MEMBERS; i++) {
        sections[i].size = sizes[i];
        sections[i].bytes[sizes[i] - 1] = closers[i];
        sections[i].failed = false;
    }
    parcel_truncate(parcel, count);
    grant_table_truncate(&parcel->grants, grant_count);
    return status;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(a, b);
}

static const char *value_of(const char *pair) {
    return pair + strlen(pair) + 1;
}

static sn_status add_pair(struct arrays *arrays, const char *key, const char *value) {
    TRY(MAKE_ROOM(arrays->pairs, arrays->pair_count, arrays->pair_capacity));
    FREED char *pair = malloc(strlen(key) + strlen(value) + 2);
    if (pair)
        stpcpy(stpcpy(pair, key) + 1, value);
    char **found = pair ? tsearch(pair, &arrays->keys, compare_keys) : NULL;
    if (!found)
        return fail_no_memory();
    if (*found != pair)
        return fail(SN_IN_USE, "the parcel's metadata already has the key \"%.255s\"", key);
    arrays->pairs[arrays->pair_count++] = TAKE(pair);
    return SN_OK;
}

static sn_status read_pairs(struct parcel *parcel) {
    struct arrays *arrays = &parcel->arrays;
    if (arrays->has_pairs)
        return SN_OK;
    TRY(split(parcel));
    forget_pairs(arrays);
    SECTION_READER(json, &arrays->sections[METADATA], "metadata");
    json.allows_escaped_bytes = false;
    TRY(json_enter(&json, JSON_OBJECT));
    JSON_EACH(&json) {
        const char *key, *value;
        TRY(json_key(&json, &key));
        TRY(json_string(&json, &value));
        sn_status status = add_pair(arrays, key, value);
        TRY(status == SN_IN_USE ? json_fail(&json, "it has the key \"%.255s\" twice", key) : status);
    }
    arrays->has_pairs = arrays->is_split;
    return SN_OK;
}

static sn_status write_pair(struct parcel *parcel, void *pair) {
    struct text *text = reopen(&parcel->arrays.sections[METADATA]);
    text_quote(text, pair);
    text_add(text, ":", 1);
    text_quote(text, value_of(pair));
    text_add(text, "}", 1);
    return SN_OK;
}

sn_status parcel_put_metadata(struct parcel *parcel, const char *key, const char *value) {
    if (!is_utf8(key) || !is_utf8(value))
        return fail(SN_INVALID_ARGUMENT, "the %s is not UTF-8", is_utf8(key) ? "value" : "key");
    LOCK(&parcel->lock);
    struct arrays *arrays = &parcel->arrays;
    TRY(read_pairs(parcel));
    TRY(add_pair(arrays, key, value));
    sn_status status = arrays_edit(parcel, write_pair, arrays->pairs[arrays->pair_count - 1]);
    if (status != SN_OK) {
        tdelete(key, &arrays->keys, compare_keys);
        free(arrays->pairs[--arrays->pair_count]);
    }
    arrays->has_pairs = arrays->is_split;
    return status;
}

sn_status parcel_metadata(struct parcel *parcel, size_t index, const char **key, const char **value) {
    LOCK(&parcel->lock);
    TRY(read_pairs(parcel));
    *key = index < parcel->arrays.pair_count ? parcel->arrays.pairs[index] : NULL;
    *value = *key ? value_of(*key) : NULL;
    return SN_OK;
}
