/** @file
 * The store: parcels by key and version, which outlive every process that uses them.
 *
 * A server holds the parcels, and needs no GPU of its own. A put replaces a key's parcel in one step, so a reader gets
 * all of the old version or all of the new. A version is a number that only grows, and its memory goes when it has been
 * replaced and its last holder has let go. If the server is killed and started again, its clients give it back the
 * current versions that they hold.
 *
 * A store's name is as in socket.h, and null means "store". A key is any UTF-8 text of 1 to SN_STORE_MAX_KEY_SIZE
 * bytes. Options and `version` outputs may be null. However short a timeout is, the server gets SN_STORE_GRACE_MS to
 * answer. While there is no server, calls wait for one until their timeout. */
#ifndef SENNET_STORE_H
#define SENNET_STORE_H

#include <sennet/checkpoint.h>

#define SN_STORE_MAX_KEY_SIZE 1024  /**< Bytes in a key. */
#define SN_STORE_MAX_KEYS 100000    /**< Keys in one store. */
#define SN_STORE_MAX_CLIENTS 10000  /**< Open sn_store handles to one server. */
#define SN_STORE_GRACE_MS 1000      /**< The least time that a server gets to answer. */
#define SN_STORE_MISSING UINT64_MAX /**< In sn_put_options, the version of a key that has none. */

typedef struct sn_store_server_options {
    uint32_t struct_size;
    uint32_t allow_group; /**< Nonzero admits the members of `group`. Otherwise only this user may connect. */
    uint32_t group;
    uint32_t reserved; /**< Leave it 0. */
    /** The most GPU memory that its versions may take, the old ones that clients still hold included. A put beyond that
     * is SN_LIMIT, and names the holders. Nothing is ever evicted. 0 is no limit. */
    uint64_t max_bytes;
} sn_store_server_options;

/** Takes the name and serves a store there, on threads of its own. It does not start CUDA. Each allocation in the store
 * takes one of this process's descriptors and each client two, so raise `ulimit -n` first.
 *
 * The server keeps a journal beside its socket. For a second after a restart, the keys in it are pending: gets wait for
 * the clients that hold them, even with a timeout of 0. A change that cannot be written to the journal is refused. */
SN_API sn_status sn_store_server_create(const char *name, const sn_store_server_options *options, sn_store_server *out);

/** Stops serving. What clients hold stays valid, and the rest of the store is freed. */
SN_EXPORT sn_status sn_store_server_release(sn_store_server server);

/** Gives SN_TIMEOUT while the server is running, and the cause once it cannot go on, as when its name is lost. */
SN_API sn_status sn_store_server_wait(sn_store_server server, int timeout_ms);

/** As sn_channel_list(), for the names of stores. One whose server was killed is listed too, and opening it gives
 * SN_TIMEOUT. */
SN_API sn_status sn_store_server_list(void (*found)(const char *name, void *argument), void *argument);

/** Connects, waiting up to `timeout_ms` for a server. The handle outlasts restarts of the server, and threads may share
 * it. A name that belongs to a channel or a listener is SN_IN_USE. */
SN_API sn_status sn_store_open(const char *name, int timeout_ms, sn_store *out);

/** What was got from the store stays valid, and is still offered to a new server. Calls that are waiting on the handle
 * return SN_INTERRUPTED, or SN_OUTCOME_UNKNOWN if they have sent a change. */
SN_EXPORT sn_status sn_store_release(sn_store store);

/** Makes the waits on this handle, and on its attachments, interruptible. A null `keep_waiting` ends that.
 *
 * A call that waits for the server or for a key runs `keep_waiting` about 20 times a second, on its own thread, and
 * keeps its place meanwhile. The callback may use sennet. If it returns false, the call gives SN_INTERRUPTED, or
 * SN_OUTCOME_UNKNOWN if it has sent a change. Use it to look for Ctrl-C, with the whole timeout in one call.
 * Attachments go on calling it after the handle is released, so `argument` must outlast them. */
SN_API sn_status sn_store_set_wait_callback(sn_store store, bool (*keep_waiting)(void *argument), void *argument);

typedef struct sn_put_options {
    uint32_t struct_size;
    /** Nonzero stores the parcel's own memory, with no copy. It must be SN_MEMORY_SHARED, or from sn_parcel_load() or
     * sn_parcel_add_tensors(), and you promise never to write to it again. */
    uint32_t in_place;
    uint32_t writable; /**< Nonzero lets readers write to it, so it can change under other readers. */
    uint32_t reserved; /**< Leave it 0. */
    /** Nonzero puts only if this is the key's current version, or SN_STORE_MISSING. Otherwise the put is SN_IN_USE. */
    uint64_t replaces;
} sn_put_options;

/** Stores a snapshot of the parcel as the key's new version. You may then write to your own memory again.
 *
 * The parcel's buffers must be on one GPU. The copying does not count against the timeout, and you do not count as a
 * holder of what you put. If the server does not answer a put that it may have received, the status is
 * SN_OUTCOME_UNKNOWN, and it is safe to put again. */
SN_API sn_status sn_store_put(sn_store store, const char *key, sn_parcel parcel, const sn_put_options *options,
                              int timeout_ms, uint64_t *version);

/** Waits for a version above `newer_than`, and gives the current one, mapped read-only unless it was put as writable.
 *
 * With a timeout of 0, a missing key is SN_NOT_FOUND. You hold the version until the parcel, the buffers that you took
 * from it, and the work queued on them have all gone.
 *
 * This starts CUDA only to bring back a parked key, which does not count against the timeout. If there is no room for
 * that, on the GPU or under the store's limit, the key stays parked. */
SN_API sn_status sn_store_get(sn_store store, const char *key, uint64_t newer_than, int timeout_ms, sn_parcel *out,
                              uint64_t *version);

/** Gets the key, or makes it if it is missing. Of all the clients that ask, one at a time is chosen to make it.
 *
 * `make` runs on the calling thread, may use the store, and its time does not count against the timeout. If another
 * client puts the key meanwhile, you get that version. The store takes over the parcel that it gives, in place if its
 * memory allows that. If it fails, this returns its status, and the next client is chosen. A timeout names the process
 * that is making the key. What has been made waits at least five seconds for a server, however short the timeout is. */
SN_API sn_status sn_store_get_or_make(sn_store store, const char *key,
                                      sn_status (*make)(void *argument, sn_parcel *out), void *argument, int timeout_ms,
                                      sn_parcel *out, uint64_t *version);

/** sn_store_get_or_make() with sn_parcel_load(). It reads the checkpoint only if the key is missing, or is not from
 * these files as they are now, with this filter. The filter may be asked about each name more than once. An entry that
 * is on another GPU than `device` is SN_IN_USE. Only the client that reads the files is told of progress, and if it
 * cancels, the next is chosen. A filter that leaves no tensor is SN_INVALID_ARGUMENT. */
SN_API sn_status sn_store_load(sn_store store, const char *key, sn_device device, const char *path,
                               const sn_load_options *options, int timeout_ms, sn_parcel *out, uint64_t *version);

/** Its holders keep what they have. A missing key is SN_NOT_FOUND, and no answer is SN_OUTCOME_UNKNOWN. */
SN_API sn_status sn_store_remove(sn_store store, const char *key, int timeout_ms);

/** Moves the key to pinned host memory, which gives its GPU memory back once its holders have let go.
 *
 * It keeps its version, and the next get brings it back. This process does the copying, which does not count against
 * the timeout. A parked key is lost if the server dies, unless a client still holds it. A missing key is SN_NOT_FOUND.
 *
 * A writable entry is parked only if no client holds it from the start of the copy to its end, since later writes would
 * be lost. Otherwise, or if the server restarts in that time, the status is SN_IN_USE. */
SN_API sn_status sn_store_park(sn_store store, const char *key, int timeout_ms);

/** Gives a descriptor for poll or epoll, or -1, which becomes readable once the key has a version above `newer_than`,
 * or the store is released. Then get the key with a timeout of 0. Close the descriptor when you have finished with it.
 */
SN_API sn_status sn_store_watch(sn_store store, const char *key, uint64_t newer_than, int *fd);

typedef enum sn_entry_state {
    SN_ENTRY_CURRENT = 0, /**< On the GPU, and what a get gives. */
    SN_ENTRY_PARKED = 1,  /**< Current, and in host memory. Its holders may still have it on the GPU. */
    SN_ENTRY_OLD = 2,     /**< Replaced or removed, but still held. */
    SN_ENTRY_MAKING = 3   /**< Being made by its one holder. Its version is 0. */
} sn_entry_state;

/** One version of a key. Later releases may add fields at the end. Its pointers are valid only in the callback. */
typedef struct sn_entry_info {
    uint32_t struct_size;
    sn_entry_state state;
    const char *key;
    uint64_t version;
    uint64_t size;  /**< Of its allocations, in bytes. */
    sn_uuid device; /**< Zero if it has only bytes. */
    uint32_t writable;
    uint32_t holder_count;
    /** The processes that hold it, as the server sees them. One that was sent the parcel by hand is not among them. */
    const int32_t *holders;
} sn_entry_info;

/** Calls `found` for each version, in order of key and then version. It does not start CUDA. */
SN_API sn_status sn_store_list(sn_store store, int timeout_ms,
                               void (*found)(const sn_entry_info *entry, void *argument), void *argument);

/** The totals of a whole store. */
typedef struct sn_store_stats {
    uint32_t struct_size;
    int32_t process; /**< The server's, as it sees itself. */
    uint32_t key_count;
    uint32_t client_count;
    uint64_t device_bytes; /**< What counts against `max_bytes`. */
    uint64_t parked_bytes; /**< The host memory that parked keys take. */
    uint64_t max_bytes;    /**< The server's limit, or 0 if it has none. */
} sn_store_stats;

/** Asks the server for its totals, and fills `stats`, whose `struct_size` you have set. */
SN_API sn_status sn_store_observe(sn_store store, int timeout_ms, sn_store_stats *stats);

#endif
