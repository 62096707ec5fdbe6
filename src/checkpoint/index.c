#include "checkpoint/index.h"

#include <inttypes.h>
#include <limits.h>

#include "base/json.h"
#include "checkpoint/format.h"
#include "checkpoint/wrong_file.h"

#define EXPECTED "a sharded model's index"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void index_free(struct index *index) {
    for (size_t i = 0; i < index->count; i++)
        free(index->tensors[i].name);
    free(index->tensors);
}

/* This goes by the text alone. A model hub's cache is made of symbolic links out of the folder, and those are fine. */
static bool leaves_folder(const char *file) {
    for (const char *dots = file; (dots = strstr(dots, "..")); dots++)
        if ((dots == file || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0'))
            return true;
    return *file == '/';
}

static sn_status check_file_name(const char *path, const char *name, const char *file) {
    const char *problem = !*file                    ? "is empty"
                          : strlen(file) > NAME_MAX ? "is too long"
                          : leaves_folder(file)     ? "leads outside the index's folder"
                                                    : NULL;
    if (!problem)
        return SN_OK;
    return fail(SN_BAD_MESSAGE, "\"%s\" puts tensor \"%.255s\" in \"%.255s\", a path that %s; name a file beside it",
                path, name, file, problem);
}

static sn_status add_tensor(struct index *index, const char *path, const char *name, const char *file) {
    TRY(check_room_for_tensor(path, name, index->count));
    TRY(MAKE_ROOM(index->tensors, index->count, index->capacity));
    size_t name_size = strlen(name) + 1, file_size = strlen(file) + 1;
    char *both = malloc(name_size + file_size);
    if (!both)
        return fail_no_memory();
    index->tensors[index->count++] =
        (struct listed_tensor){memcpy(both, name, name_size), memcpy(both + name_size, file, file_size)};
    return SN_OK;
}

static sn_status read_weight_map(struct json *json, const char *path, struct filter filter, struct index *index) {
    bool is_empty = true;
    if (json_peek(json) != JSON_OBJECT)
        return json_fail(json, "\"weight_map\" should be an object");
    TRY(json_enter(json, JSON_OBJECT));
    JSON_EACH(json) {
        const char *name, *file;
        is_empty = false;
        TRY(json_key(json, &name));
        if (json_peek(json) != JSON_STRING)
            return json_fail(json, "the file of tensor \"%.255s\" should be a string", name);
        TRY(json_string(json, &file));
        TRY(check_file_name(path, name, file));
        if (filter.keeps(name, filter.argument))
            TRY(add_tensor(index, path, name, file));
    }
    return is_empty ? fail(SN_BAD_MESSAGE, "the \"weight_map\" of \"%s\" lists no tensor", path) : SN_OK;
}

static sn_status read_json(const char *path, const char *text, size_t size, struct filter filter, struct index *index) {
    TEXT(what);
    text_print(&what, "the JSON of the index \"%s\"", path);
    TRY(text_status(&what));
    JSON_READER(json, text, size, what.bytes);
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        json.at += strlen(BYTE_ORDER_MARK);
    if (json_peek(&json) != JSON_OBJECT && json_peek(&json) != JSON_ARRAY)
        TRY(refuse_known_kind(path, EXPECTED, text, size));
    if (size >= 4 && !text[0] != !text[1] && !text[0] == !text[2] && !text[1] == !text[3])
        return fail(SN_BAD_MESSAGE, "\"%s\" seems to be text in UTF-16; save it as UTF-8", path);
    bool has_map = false;
    TRY(json_enter(&json, JSON_OBJECT));
    JSON_EACH(&json) {
        bool is_map = json_key_is(&json, "weight_map");
        if (is_map && has_map)
            return json_fail(&json, "\"weight_map\" appears twice");
        has_map |= is_map;
        TRY(is_map ? read_weight_map(&json, path, filter, index) : json_skip(&json));
    }
    if (!has_map)
        return fail(SN_BAD_MESSAGE,
                    "\"%s\" is not " EXPECTED ": it has no \"weight_map\"; give the model's folder instead", path);
    return json_finish(&json);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct listed_tensor *)a)->name, ((const struct listed_tensor *)b)->name);
}

static int by_file(const void *a, const void *b) {
    int order = strcmp(((const struct listed_tensor *)a)->file, ((const struct listed_tensor *)b)->file);
    return order ? order : by_name(a, b);
}

sn_status index_read(const struct input *file, struct filter filter, struct index *index) {
    uint64_t size = input_size(file);
    if (size > MAX_HEADER_SIZE)
        return fail(SN_BAD_MESSAGE, "\"%s\" is not " EXPECTED ": it has %" PRIu64 " bytes, and the limit is %d",
                    file->path, size, MAX_HEADER_SIZE);
    FREED char *text = malloc(size + 1);
    if (!text)
        return fail_no_memory();
    TRY(input_read(file, 0, text, size));
    text[size] = '\0';
    TRY(read_json(file->path, text, size, filter, index));
    sort(index->tensors, index->count, sizeof *index->tensors, by_name);
    for (size_t i = 1; i < index->count; i++)
        if (by_name(&index->tensors[i - 1], &index->tensors[i]) == 0)
            return fail(SN_BAD_MESSAGE, "\"%s\" lists tensor \"%s\" twice", file->path, index->tensors[i].name);
    sort(index->tensors, index->count, sizeof *index->tensors, by_file);
    return SN_OK;
}

struct index index_of_file(const struct index *index, size_t first) {
    struct index view = {index->tensors + first, 1};
    while (first + view.count < index->count && strcmp(view.tensors[view.count].file, view.tensors->file) == 0)
        view.count++;
    return view;
}

struct listed_tensor *index_find(const struct index *view, const char *name) {
    return bsearch(&(struct listed_tensor){(char *)name}, view->tensors, view->count, sizeof *view->tensors, by_name);
}
