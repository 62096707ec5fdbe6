/* sennet store load, and sennet store save */
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"
#include "progress.h"
#include "report.h"
#include "signals.h"
#include "store.h"

enum { SILENT_WAIT_MS = 1000 };

struct transfer {
    const struct request *request;
    const char *verb;
    bool has_moved; /* Progress is reported only when files are read or written. */
};

/* A stop signal cancels the transfer, which then removes what it has made. */
static bool on_progress(uint64_t done, uint64_t total, void *argument) {
    struct transfer *transfer = argument;
    defer_stop();
    transfer->has_moved = true;
    progress_show_bar(transfer->verb, done, total);
    return !stop_is_pending();
}

static void end_transfer(void) {
    progress_end();
    allow_stop();
}

static bool matches_any(const struct patterns *patterns, const char *name) {
    for (size_t i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_wanted(const char *name, void *argument) {
    const struct request *request = ((const struct transfer *)argument)->request;
    return (request->include.count == 0 || matches_any(&request->include, name)) &&
           !matches_any(&request->exclude, name);
}

/* What a first look at the checkpoint's names has found. */
struct survey {
    const struct request *request;
    bool includes_match[MAX_PATTERNS], excludes_match[MAX_PATTERNS];
    char example[SN_PARCEL_MAX_NAME + 1];
};

static void mark_matches(const struct patterns *patterns, const char *name, bool matches[MAX_PATTERNS]) {
    for (size_t i = 0; i < patterns->count; i++)
        matches[i] |= fnmatch(patterns->items[i], name, 0) == 0;
}

static bool survey_name(const char *name, void *argument) {
    struct survey *survey = argument;
    mark_matches(&survey->request->include, name, survey->includes_match);
    mark_matches(&survey->request->exclude, name, survey->excludes_match);
    if (!*survey->example)
        snprintf(survey->example, sizeof survey->example, "%s", name);
    return false;
}

/* A mistyped pattern must not replace a model with a part of it. So this first loads no tensor, to see the names. */
static bool check_patterns(const struct request *request, sn_device device) {
    if (!(request->given & (OPTION_INCLUDE | OPTION_EXCLUDE)))
        return true;
    struct survey survey = {.request = request};
    sn_load_options options = {.struct_size = sizeof options, .filter = survey_name, .argument = &survey};
    SN_SCOPED sn_parcel nothing = {0};
    if (!ok(sn_parcel_load(device, request->path, &options, &nothing)))
        return false;
    for (size_t i = 0; i < request->include.count; i++)
        if (!survey.includes_match[i])
            return fail(
                "--include %s matches no tensor; a pattern must match a whole name, such as %s, and * is any text",
                QUOTED(request->include.items[i]), QUOTED(survey.example));
    for (size_t i = 0; i < request->exclude.count; i++)
        if (!survey.excludes_match[i])
            note("--exclude %s matches no tensor", QUOTED(request->exclude.items[i]));
    return true;
}

struct outcome {
    size_t tensors;
    uint64_t size, version;
};

static bool measure(sn_parcel parcel, struct outcome *outcome) {
    size_t count;
    if (!ok(sn_parcel_count(parcel, &count)))
        return false;
    for (size_t i = 0; i < count; i++) {
        sn_item_info item = {.struct_size = sizeof item};
        if (!ok(sn_parcel_item(parcel, i, &item)))
            return false;
        outcome->tensors += item.kind == SN_ITEM_BUFFER;
        outcome->size += item.kind == SN_ITEM_BUFFER ? item.size : 0;
    }
    return true;
}

static void print_outcome(const char *key, const char *what, const struct outcome *outcome) {
    printf("%s %s: version %" PRIu64 ", %zu tensor%s, %s\n", QUOTED(key), what, outcome->version, outcome->tensors,
           outcome->tensors == 1 ? "" : "s", SIZE_TEXT(outcome->size));
}

/* A long wait is for another process that is loading the key, or for a server, and the user is told which. */
static bool load_key(struct transfer *transfer, sn_store store, sn_device device, sn_parcel *out, uint64_t *version) {
    const struct request *request = transfer->request;
    sn_load_options options = {
        .struct_size = sizeof options, .filter = is_wanted, .progress = on_progress, .argument = transfer};
    for (int timeout_ms = request->given & OPTION_TIMEOUT ? request->timeout_ms : SILENT_WAIT_MS;;) {
        sn_status status =
            sn_store_load(store, request->names[0], device, request->path, &options, timeout_ms, out, version);
        end_transfer();
        if (status != SN_TIMEOUT || timeout_ms == request->timeout_ms)
            return ok(status);
        note("waiting: %s", sn_last_error());
        timeout_ms = request->timeout_ms;
    }
}

/* Any other fault in the path is the library's to explain. */
static bool check_order(const struct request *request) {
    struct stat link;
    if (lstat(request->path, &link) == 0 || errno != ENOENT || access(request->names[0], F_OK) != 0)
        return true;
    return fail("there is no file or folder %s; the key comes first, and then the path", QUOTED(request->path));
}

static bool load(const struct request *request) {
    struct transfer transfer = {request, "loading"};
    struct outcome outcome = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel parcel = {0};
    sn_device device;
    if (!open_store(request, &store) || !check_order(request) || !note_driver() ||
        !ok(sn_device_get(request->device, &device)) || !check_patterns(request, device) ||
        !load_key(&transfer, store, device, &parcel, &outcome.version) || !measure(parcel, &outcome))
        return false;
    if (!(request->given & OPTION_JSON)) {
        print_outcome(request->names[0], transfer.has_moved ? "was read from its files" : "was already current",
                      &outcome);
        return true;
    }
    printf("{\"key\": ");
    print_json_string(request->names[0]);
    printf(", \"version\": %" PRIu64 ", \"read\": %s, \"tensor_count\": %zu, \"size\": %" PRIu64 "}\n", outcome.version,
           json_bool(transfer.has_moved), outcome.tensors, outcome.size);
    return true;
}

static void check_target(const char *path) {
    static const char *const others[] = {".pt", ".pth", ".bin", ".ckpt", ".npy", ".npz", ".gguf", ".onnx", ".json"};
    if (strcmp(path, "-") == 0)
        refuse_usage("store save cannot write to standard output; name a file");
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (has_extension(path, others[i]))
            refuse_usage("store save writes safetensors, and not %s files; end the name with .safetensors", others[i]);
}

static bool save(const struct request *request) {
    check_target(request->path);
    struct transfer transfer = {request, "saving"};
    sn_save_options options = {.struct_size = sizeof options, .progress = on_progress, .argument = &transfer};
    struct outcome outcome = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel parcel = {0};
    int timeout_ms = request->given & OPTION_TIMEOUT ? request->timeout_ms : 0;
    if (!open_store(request, &store) || !note_driver() ||
        !ok(sn_store_get(store, request->names[0], 0, timeout_ms, &parcel, &outcome.version)) ||
        !measure(parcel, &outcome))
        return false;
    defer_stop();
    bool saved = ok(sn_parcel_save_with(parcel, request->path, &options));
    end_transfer();
    if (saved)
        print_outcome(request->names[0], "was saved", &outcome);
    return saved;
}

const struct command store_load_command = {
    .name = "store load",
    .synopsis = "KEY PATH [OPTIONS]",
    .summary = "Load a safetensors checkpoint into a key, where it outlives this command",
    .details = "PATH is a .safetensors file, the index of a sharded model, or a model's folder. The files are read\n"
               "only if the key is missing, or is not from these files as they are now, with these tensors.\n"
               "A PATTERN matches a whole name, with * ? and [] as in the shell.",
    .arguments = KEY_AND_PATH,
    .options = OPTION_JSON | OPTION_INCLUDE | OPTION_EXCLUDE | OPTION_NAME | OPTION_DEVICE | OPTION_TIMEOUT,
    .run = load,
};

const struct command store_save_command = {
    .name = "store save",
    .synopsis = "KEY FILE [OPTIONS]",
    .summary = "Save a key's current version as a safetensors file",
    .details = "The file appears whole or not at all. A parked key is brought back to its GPU first.\n"
               "With --timeout, this waits for a key that is missing.",
    .arguments = KEY_AND_PATH,
    .options = OPTION_NAME | OPTION_TIMEOUT,
    .run = save,
};
