/* Opening a checkpoint's files, and loading them into a parcel. */
#include "checkpoint/checkpoint.h"

#include <stdio.h>
#include <sys/resource.h>

#include "checkpoint/folder.h"
#include "checkpoint/header.h"
#include "checkpoint/index.h"
#include "checkpoint/pipeline.h"
#include "share/tensor.h"

struct checkpoint {
    struct object object;
    sn_load_options options;
    struct input *shards;
    size_t shard_count, shard_capacity;
    struct contents contents;
    bool is_one_whole_file; /* There is no index, and the filter has left nothing out. */
    uint64_t digest;
    char fingerprint[FINGERPRINT_SIZE];
};

static void checkpoint_destroy(struct object *object) {
    struct checkpoint *checkpoint = (struct checkpoint *)object;
    for (size_t i = 0; i < checkpoint->shard_count; i++)
        input_close(&checkpoint->shards[i]);
    free(checkpoint->shards);
    contents_free(&checkpoint->contents);
    free(checkpoint);
}

/* This is FNV-1a. */
static void digest(struct checkpoint *checkpoint, unsigned char byte) {
    checkpoint->digest = (checkpoint->digest ^ byte) * UINT64_C(0x100000001b3);
}

static void digest_name(struct checkpoint *checkpoint, const char *name) {
    do
        digest(checkpoint, (unsigned char)*name);
    while (*name++);
}

static void digest_file(struct checkpoint *checkpoint, const struct stat *file) {
    int64_t facts[] = {(int64_t)file->st_dev, (int64_t)file->st_ino, file->st_size,        file->st_mtim.tv_sec,
                       file->st_mtim.tv_nsec, file->st_ctim.tv_sec,  file->st_ctim.tv_nsec};
    for (size_t i = 0; i < sizeof facts; i++)
        digest(checkpoint, (unsigned char)((uint64_t)facts[i / 8] >> i % 8 * 8));
}

static bool user_keeps(const char *name, void *argument) {
    struct checkpoint *checkpoint = argument;
    const char *call = this_thread.call; /* The filter may use sennet. */
    bool keeps = !checkpoint->options.filter || checkpoint->options.filter(name, checkpoint->options.argument);
    this_thread.call = call;
    checkpoint->is_one_whole_file &= keeps;
    return keeps;
}

static bool index_keeps(const char *name, void *view) {
    struct listed_tensor *listed = index_find(view, name);
    if (listed)
        listed->is_found = true;
    return listed != NULL;
}

/* A model may have hundreds of shards, and they must leave most of `ulimit -n` to the rest of the process. */
static bool may_stay_open(size_t shard, int fd) {
    struct rlimit limit;
    return shard == 0 || (getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd < limit.rlim_cur / 4);
}

static sn_status add_shard(struct checkpoint *checkpoint, const char *path, struct filter filter) {
    TRY(MAKE_ROOM(checkpoint->shards, checkpoint->shard_count, checkpoint->shard_capacity));
    size_t number = checkpoint->shard_count++;
    struct input *shard = &checkpoint->shards[number];
    TRY(input_open(shard, path));
    TRY(header_read(shard, number, filter, &checkpoint->contents));
    digest_file(checkpoint, &shard->status);
    if (!may_stay_open(number, shard->fd))
        fd_close(&shard->fd);
    return SN_OK;
}

/* `view` is the part of the index that is about this shard. */
static sn_status add_listed_shard(struct checkpoint *checkpoint, const char *index_path, struct index *view) {
    char path[PATH_MAX];
    TRY(path_beside(index_path, view->tensors->file, path));
    sn_status status = add_shard(checkpoint, path, (struct filter){index_keeps, view});
    if (status == SN_NOT_FOUND)
        explain_more("; \"%s\" names it as the shard of tensor \"%s\", so download the whole model", index_path,
                     view->tensors->name);
    TRY(status);
    for (size_t i = 0; i < view->count; i++)
        if (!view->tensors[i].is_found)
            return fail(SN_BAD_MESSAGE,
                        "\"%s\" puts tensor \"%s\" in \"%s\", which lacks it; the files may be from different "
                        "versions of the model, so download them again",
                        index_path, view->tensors[i].name, view->tensors[i].file);
    return SN_OK;
}

static sn_status add_shards(struct checkpoint *checkpoint, const char *index_path, struct filter filter) {
    INPUT(file);
    INDEX(index);
    TRY(input_open(&file, index_path));
    TRY(index_read(&file, filter, &index));
    digest_file(checkpoint, &file.status);
    fd_close(&file.fd);
    for (size_t first = 0; first < index.count;) {
        struct index view = index_of_file(&index, first);
        TRY(add_listed_shard(checkpoint, index_path, &view));
        first += view.count;
    }
    return SN_OK;
}

sn_status checkpoint_open(const char *path, const sn_load_options *options, struct checkpoint **out) {
    static const struct object_type type = {.destroy = checkpoint_destroy};
    REQUIRE(path);
    char found[PATH_MAX];
    TRY(find_checkpoint(path, found));
    NEW_OBJECT(checkpoint, checkpoint, &type);
    checkpoint->options = *options;
    checkpoint->digest = UINT64_C(0xcbf29ce484222325);
    checkpoint->is_one_whole_file = !is_index_path(found);
    struct filter filter = {user_keeps, checkpoint};
    TRY(is_index_path(found) ? add_shards(checkpoint, found, filter) : add_shard(checkpoint, found, filter));
    for (size_t i = 0; i < checkpoint->contents.count; i++)
        digest_name(checkpoint, checkpoint->contents.tensors[i].name);
    snprintf(checkpoint->fingerprint, FINGERPRINT_SIZE, "%016" PRIx64, checkpoint->digest);
    *out = TAKE(checkpoint);
    return SN_OK;
}

const char *checkpoint_fingerprint(const struct checkpoint *checkpoint) {
    return checkpoint->fingerprint;
}

bool checkpoint_is_filtered_away(const struct checkpoint *checkpoint) {
    return checkpoint->options.filter && !checkpoint->is_one_whole_file && checkpoint->contents.count == 0;
}

/* The library's own keys, such as that for Python's containers, describe the whole of one file. */
static sn_status add_metadata(const struct checkpoint *checkpoint, struct parcel *parcel) {
    for (size_t i = 0; i < checkpoint->contents.pair_count; i++) {
        const struct pair *pair = checkpoint->contents.pairs[i];
        if (checkpoint->is_one_whole_file || strncmp(pair->key, "sennet.", strlen("sennet.")) != 0)
            TRY(parcel_put_metadata(parcel, pair->key, pair->value));
    }
    return SN_OK;
}

static sn_status add_tensors(const struct checkpoint *checkpoint, struct device *device, struct parcel *parcel,
                             struct packing *packing) {
    size_t count = checkpoint->contents.count;
    FREED const char **names = calloc(count + 1, sizeof *names);
    FREED sn_tensor_info *infos = calloc(count + 1, sizeof *infos);
    if (!names || !infos)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++) {
        const struct stored_tensor *tensor = &checkpoint->contents.tensors[i];
        names[i] = tensor->name;
        infos[i] = (sn_tensor_info){sizeof *infos, tensor->element, tensor->rank};
        memcpy(infos[i].shape, tensor->shape, sizeof tensor->shape);
    }
    return parcel_add_tensors(parcel, device, count, names, infos, checkpoint->options.read_only, packing);
}

sn_status checkpoint_load(const struct checkpoint *checkpoint, struct device *device, struct parcel **out) {
    struct progress_report report = {checkpoint->options.progress, checkpoint->options.argument};
    for (size_t i = 0; i < checkpoint->contents.count; i++)
        report.total += checkpoint->contents.tensors[i].size;
    if (report.total > 0)
        TRY(report_progress(&report, 0));
    UNREFFED struct parcel *parcel = NULL;
    PACKING(packing);
    TRY(parcel_new(&parcel));
    TRY(add_metadata(checkpoint, parcel));
    TRY(add_tensors(checkpoint, device, parcel, &packing));
    TRY(read_tensors(checkpoint->shards, checkpoint->contents.tensors, &packing, &report));
    for (size_t i = 0; i < checkpoint->shard_count; i++)
        TRY(input_check(&checkpoint->shards[i]));
    TRY(report_progress(&report, report.total));
    *out = TAKE(parcel);
    return SN_OK;
}

sn_status sn_parcel_load(sn_device device, const char *path, const sn_load_options *options, sn_parcel *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_load_options, chosen, options);
    UNREFFED struct checkpoint *checkpoint = NULL;
    TRY(checkpoint_open(path, &chosen, &checkpoint));
    struct parcel *parcel;
    TRY(checkpoint_load(checkpoint, d, &parcel));
    return OPEN_HANDLE(parcel, parcel, out);
}
