/* A folder's only index decides, or else its only safetensors file. Where there is a choice, the user makes it. */
#include "checkpoint/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include "checkpoint/input.h"

enum { MOST_LISTED = 12 }; /* names in a message */

/* The entries of a folder that a test accepts, in order of name. */
struct listing {
    struct dirent **entries;
    int count;
};

static void listing_free(struct listing *listing) {
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

static int by_name(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

#define LISTING(name) __attribute__((cleanup(listing_free))) struct listing name = {0}

static sn_status list(const char *folder, int (*accepts)(const struct dirent *), struct listing *out) {
    out->count = scandir(folder, &out->entries, accepts, by_name);
    return out->count >= 0 ? SN_OK : fail_errno("cannot list the folder \"%s\"", folder);
}

/* A hidden file never matches. macOS leaves one, such as ._model.safetensors, beside each file that it copies. */
static bool matches(const struct dirent *entry, const char *pattern) {
    return fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0;
}

static int is_visible(const struct dirent *entry) {
    return matches(entry, "*");
}

/* A variant's index has a name like model.safetensors.index.fp16.json. */
static int is_index(const struct dirent *entry) {
    return matches(entry, "*.safetensors.*index*.json");
}

static int is_safetensors(const struct dirent *entry) {
    return matches(entry, "*.safetensors");
}

static int is_checkpoint(const struct dirent *entry) {
    return is_index(entry) || is_safetensors(entry);
}

static bool is_one_of_several_shards(const struct dirent *entry) {
    return matches(entry, "*-[0-9]*-of-[0-9]*") && !matches(entry, "*-00001-of-00001.*");
}

static int is_other_format(const struct dirent *entry) {
    static const char *const patterns[] = {"*model*.bin", "*.pt", "*.pth", "*.ckpt", "*.gguf", "*.h5", "*.onnx"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (matches(entry, patterns[i]))
            return true;
    return false;
}

bool is_index_path(const char *path) {
    return fnmatch("*.json", path, FNM_CASEFOLD) == 0;
}

static sn_status check_length(int length, const char *path) {
    errno = ENAMETOOLONG;
    return length >= 0 && length < PATH_MAX ? SN_OK : fail_errno("cannot use the path \"%.255s...\"", path);
}

static sn_status join(const char *folder, const char *name, char out[PATH_MAX]) {
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    return check_length(snprintf(out, PATH_MAX, "%s%s%s", folder, slash, name), folder);
}

sn_status path_beside(const char *path, const char *name, char out[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    return check_length(snprintf(out, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name), path);
}

/* Gives the mode of what is at `path`, or 0 if nothing is. */
static sn_status examine(const char *path, mode_t *mode) {
    struct stat status;
    *mode = stat(path, &status) == 0 ? status.st_mode : 0;
    return *mode || errno == ENOENT || errno == ENOTDIR ? SN_OK : fail_errno("cannot open \"%s\"", path);
}

static sn_status examine_in(const char *folder, const char *name, mode_t *mode) {
    char path[PATH_MAX];
    TRY(join(folder, name, path));
    return examine(path, mode);
}

/* Lists the subfolders that hold checkpoints, as the parts of a diffusers pipeline do. */
static sn_status list_parts(const char *folder, struct listing *parts) {
    TRY(list(folder, is_visible, parts));
    int kept = 0;
    for (int i = 0; i < parts->count; i++) {
        char path[PATH_MAX];
        LISTING(inside);
        if (join(folder, parts->entries[i]->d_name, path) == SN_OK && list(path, is_checkpoint, &inside) == SN_OK &&
            inside.count > 0)
            parts->entries[kept++] = parts->entries[i];
        else
            free(parts->entries[i]);
    }
    parts->count = kept;
    return SN_OK;
}

static void explain_names(const char *before, const struct listing *listing) {
    for (int i = 0; i < listing->count && i < MOST_LISTED; i++)
        explain_more("%s\"%s\"", i == 0 ? before : ", ", listing->entries[i]->d_name);
    if (listing->count > MOST_LISTED)
        explain_more(" and %d more", listing->count - MOST_LISTED);
}

static sn_status refuse_empty(const char *folder) {
    LISTING(others);
    TRY(list(folder, is_other_format, &others));
    explain("the folder \"%s\" has no .safetensors file and no index of them", folder);
    explain_names(", only weights in another format: ", &others);
    explain_more("; download the model's .safetensors files%s", others.count ? ", or convert these" : "");
    return SN_NOT_FOUND;
}

static sn_status refuse_to_choose(const char *folder, const struct listing *files, const struct listing *parts) {
    bool has_shards = false;
    for (int i = 0; i < files->count; i++)
        has_shards |= is_one_of_several_shards(files->entries[i]);
    if (has_shards)
        explain("the folder \"%s\" has shards but no *.safetensors.index.json; download the whole model, or give the "
                "path of one of ",
                folder);
    else
        explain("the folder \"%s\" is not one checkpoint; give the path of one of ", folder);
    explain_names("its files: ", files);
    explain_names(files->count ? ", or of its folders: " : "its folders: ", parts);
    return SN_INVALID_ARGUMENT;
}

static sn_status find_in_model(const char *folder, char out[PATH_MAX]) {
    LISTING(indexes);
    LISTING(files);
    LISTING(parts);
    TRY(list(folder, is_index, &indexes));
    if (indexes.count == 0)
        TRY(list(folder, is_safetensors, &files));
    const struct listing *choices = indexes.count ? &indexes : &files;
    mode_t pipeline; /* This file marks a diffusers pipeline. */
    TRY(examine_in(folder, "model_index.json", &pipeline));
    if (choices->count == 0 || pipeline)
        TRY(list_parts(folder, &parts));
    if (choices->count == 1 && parts.count == 0 && !is_one_of_several_shards(choices->entries[0]))
        return join(folder, choices->entries[0]->d_name, out);
    return choices->count + parts.count == 0 ? refuse_empty(folder) : refuse_to_choose(folder, choices, &parts);
}

/* In a cache, refs/main holds the name of the current snapshot. */
static sn_status find_main_snapshot(const char *folder, const char *snapshots, char out[PATH_MAX]) {
    char path[PATH_MAX], name[NAME_MAX + 1] = "";
    INPUT(ref);
    TRY(join(folder, "refs/main", path));
    TRY(input_open(&ref, path));
    TRY(input_read(&ref, 0, name, smaller(input_size(&ref), NAME_MAX)));
    name[strcspn(name, " \r\n")] = '\0';
    TRY(join(snapshots, name, out));
    mode_t mode = 0;
    if (*name && *name != '.' && !strchr(name, '/'))
        TRY(examine(out, &mode));
    if (S_ISDIR(mode))
        return SN_OK;
    return fail(SN_NOT_FOUND, "\"%s\" names the snapshot \"%s\", which is not in \"%s\"; download the model again",
                path, name, snapshots);
}

/* A model that was downloaded by another revision has no refs/main. */
static sn_status find_snapshot(const char *folder, char out[PATH_MAX]) {
    char snapshots[PATH_MAX];
    mode_t ref;
    TRY(join(folder, "snapshots", snapshots));
    TRY(examine_in(folder, "refs/main", &ref));
    if (ref)
        return find_main_snapshot(folder, snapshots, out);
    LISTING(all);
    TRY(list(snapshots, is_visible, &all));
    if (all.count == 1)
        return join(snapshots, all.entries[0]->d_name, out);
    return all.count == 0 ? refuse_empty(snapshots) : refuse_to_choose(snapshots, &(struct listing){0}, &all);
}

sn_status find_checkpoint(const char *path, char out[PATH_MAX]) {
    mode_t mode, snapshots, refs, blobs;
    TRY(examine(path, &mode));
    if (!mode && lstat(path, &(struct stat){0}) != 0) /* A broken link is explained when it is opened. */
        return fail(SN_NOT_FOUND, "there is no file or folder \"%s\"; check the path, and download a hub's model first",
                    path);
    if (!S_ISDIR(mode))
        return check_length(snprintf(out, PATH_MAX, "%s", path), path);
    TRY(examine_in(path, "snapshots/", &snapshots));
    TRY(examine_in(path, "refs/", &refs));
    TRY(examine_in(path, "blobs/", &blobs));
    bool is_cache = snapshots && (refs || blobs);
    if (!is_cache)
        return find_in_model(path, out);
    char snapshot[PATH_MAX];
    TRY(find_snapshot(path, snapshot));
    return find_in_model(snapshot, out);
}
