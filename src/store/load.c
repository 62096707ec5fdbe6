/* Loading a checkpoint into a store. The server keeps the files' fingerprint with the version, and not in its parcel,
 * so a copy that a user has changed and put back never passes for the files. */
#include "checkpoint/checkpoint.h"
#include "store/get.h"

struct loader {
    const char *path;
    const sn_load_options *options;
    struct device *device;
    bool has_asked_again;
    struct timespec opened_at; /* by the clock that stamps files */
};

static sn_status open_source(struct loader *loader, struct checkpoint **out, uint64_t *source) {
    TRY(checkpoint_open(loader->path, loader->options, out));
    if (checkpoint_is_filtered_away(*out)) /* A mistaken filter must not replace a model with nothing. */
        return fail(SN_INVALID_ARGUMENT, "the filter leaves no tensor of \"%s\" to load", loader->path);
    *source = strtoull(checkpoint_fingerprint(*out), NULL, 16) | 1; /* 0 means no source. */
    clock_gettime(CLOCK_REALTIME_COARSE, &loader->opened_at);
    return SN_OK;
}

/* Two writes in one tick of the clock can leave a file with the same times. So only a fingerprint that has lasted into
 * a later tick is sure to change with the next write. */
static void await_next_tick(const struct timespec *since) {
    struct timespec time;
    while (clock_gettime(CLOCK_REALTIME_COARSE, &time) == 0 && time.tv_sec == since->tv_sec &&
           time.tv_nsec == since->tv_nsec)
        pause_until(now() + MILLISECOND / 2);
}

/* The files may have changed while this client was waiting, and another client may have loaded the new ones already. */
static sn_status load(struct get *get, struct parcel **out) {
    struct loader *loader = get->argument;
    UNREFFED struct checkpoint *checkpoint = NULL;
    uint64_t asked_for = get->source;
    await_next_tick(&loader->opened_at);
    TRY(open_source(loader, &checkpoint, &get->source));
    loader->has_asked_again = get->source != asked_for && !loader->has_asked_again;
    return loader->has_asked_again ? SN_OK : checkpoint_load(checkpoint, loader->device, out);
}

sn_status sn_store_load(sn_store store, const char *key, sn_device device, const char *path,
                        const sn_load_options *options, int timeout_ms, sn_parcel *out, uint64_t *version) {
    CLEAR(version);
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(store, s, store);
    RESOLVE_DEVICE(d, device);
    TRY(check_key(key));
    READ_STRUCT(sn_load_options, chosen, options);
    DEADLINE(deadline, timeout_ms);
    struct loader loader = {path, &chosen, d};
    struct get get = {key, .device = d->uuid, .make = load, .argument = &loader};
    int64_t began = now();
    UNREFFED struct checkpoint *checkpoint = NULL;
    TRY(open_source(&loader, &checkpoint, &get.source));
    unref(TAKE(checkpoint)); /* A waiter keeps no files open. */
    get.patience.deadline = postponed(deadline, began);
    return get_for_user(s, &get, out, version);
}
