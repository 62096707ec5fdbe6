/* The device's memory is cut into chunks. A worker reads a chunk's tensors into the staging buffer, laid out as they
 * will be on the device. It takes them in the order of the files, so thousands of small tensors cost a few reads and
 * one copy. The calling thread leads: it queues the copies in order, and lets a chunk's place be used again once its
 * copy has arrived.
 *
 *     arrived     <=   queued     <=     next      <=     open
 *        | being copied  | read, or being read | free to take |
 *
 * The work goes in rounds, each of which ends when the progress callback is due. So the callback runs with no lock held
 * and in the caller's own context. */
#include "checkpoint/pipeline.h"

#include <stdio.h>

#include "base/worker_pool.h"
#include "runtime/copy/staging.h"

/* The tuning. Reading is the limit, and is fastest while a chunk fits in a core's cache. */
enum {
    CHUNK_SIZE = 1 << 20,
    PLACES = 32,
    /* The link pauses between copies. So while it has this many to get on with, chunks wait to go in a longer one. */
    COPIES_AHEAD = 2,
    CHUNKS_PER_COPY = 4,
    /* With this many workers, the leader does not read, since the link would stand idle meanwhile. */
    ENOUGH_WORKERS = 4,
    /* Fewer chunks than this are read sooner than threads can start. */
    FEW_CHUNKS = 8
};
_Static_assert(PLACES <= STAGING_SIZE / CHUNK_SIZE && PLACES % CHUNKS_PER_COPY == 0, "no copy may pass the ring's end");

/* The part of a tensor that lies in one chunk. */
struct extent {
    const struct input *file;
    uint64_t offset; /* in the file */
    size_t at, size; /* in the chunk */
};

struct chunk {
    CUdeviceptr address;
    size_t size, allocation;
    size_t first, count; /* its extents */
    uint64_t done;       /* how many bytes of tensors come before it */
};

struct plan {
    const struct packing *packing;
    struct chunk *chunks;
    size_t count, capacity;
    struct extent *extents;
    size_t extent_count, extent_capacity;
    uint64_t total;
};

static void plan_free(struct plan *plan) {
    free(plan->chunks);
    free(plan->extents);
}

/* Chunks begin at multiples of CHUNK_SIZE in each allocation. A gap between tensors is shorter than a chunk, and never
 * lies across such a multiple. */
static sn_status plan_tensor(struct plan *plan, const struct packed *buffer, const struct input *file,
                             uint64_t offset) {
    const struct allocation *allocation = &plan->packing->allocations[buffer->allocation];
    for (size_t at = buffer->offset, end = at + buffer->size, size; at < end; at += size) {
        if (at % CHUNK_SIZE == 0) {
            TRY(MAKE_ROOM(plan->chunks, plan->count, plan->capacity));
            plan->chunks[plan->count++] =
                (struct chunk){allocation->storage->address + at, smaller(CHUNK_SIZE, allocation->size - at),
                               buffer->allocation, plan->extent_count, .done = plan->total};
        }
        size = smaller(end - at, CHUNK_SIZE - at % CHUNK_SIZE);
        TRY(MAKE_ROOM(plan->extents, plan->extent_count, plan->extent_capacity));
        plan->extents[plan->extent_count++] =
            (struct extent){file, offset + at - buffer->offset, at % CHUNK_SIZE, size};
        plan->total += size;
    }
    return SN_OK;
}

static int compare_extents(const void *left, const void *right) {
    const struct extent *a = left, *b = right;
    if (a->file != b->file)
        return a->file > b->file ? 1 : -1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static sn_status plan_chunks(struct plan *plan, const struct input *shards, const struct stored_tensor *tensors) {
    const struct packing *packing = plan->packing;
    for (size_t i = 0; i < packing->count; i++) {
        const struct stored_tensor *tensor = &tensors[packing->by_place[i] - packing->buffers];
        TRY(plan_tensor(plan, packing->by_place[i], &shards[tensor->shard], tensor->offset));
    }
    for (size_t i = 0; i < plan->count; i++) {
        struct chunk *chunk = &plan->chunks[i];
        chunk->count = (i + 1 < plan->count ? chunk[1].first : plan->extent_count) - chunk->first;
        sort(&plan->extents[chunk->first], chunk->count, sizeof *plan->extents, compare_extents);
    }
    return SN_OK;
}

/* Bytes that are next to each other in a file, and the places that they go to. */
struct run {
    const struct input *file;
    uint64_t begin, end;
    size_t count;
    struct iovec parts[256];
};

static sn_status run_read(struct run *run) {
    size_t count = run->count;
    run->count = 0;
    return count > 0 ? input_scatter(run->file, run->begin, run->parts, count) : SN_OK;
}

static sn_status run_add(struct run *run, const struct input *file, uint64_t offset, struct iovec part) {
    if (file != run->file || offset != run->end || run->count == COUNT_OF(run->parts)) {
        TRY(run_read(run));
        run->file = file;
        run->begin = offset;
    }
    run->end = offset + part.iov_len;
    run->parts[run->count++] = part;
    return SN_OK;
}

/* The gaps are zeroed, since an importer can see them and `to` has held other data. */
static sn_status read_chunk(const struct plan *plan, const struct chunk *chunk, char *to) {
    struct run run = {0};
    for (size_t i = 0; i < chunk->count; i++) {
        const struct extent *extent = &plan->extents[chunk->first + i];
        size_t end = extent->at + extent->size;
        memset(to + end, 0, smaller(round_up(end, PACKING_ALIGNMENT), chunk->size) - end);
        TRY(run_add(&run, extent->file, extent->offset, (struct iovec){to + extent->at, extent->size}));
    }
    return run_read(&run);
}

#define STOPPED SIZE_MAX

struct round {
    const struct plan *plan;
    int64_t deadline;
    CUstream stream;
    /* Only the leader uses these. The first three count chunks, and the last two count copies. */
    size_t arrived, queued, end, copies_arrived, copies_queued;
    struct {
        CUevent event;
        size_t end;
    } copies[PLACES];
    sn_status status;
    _Alignas(64) atomic_size_t open; /* the workers may take chunks up to this one */
    _Alignas(64) atomic_size_t next; /* the next chunk to take, or STOPPED */
    atomic_size_t workers;
    atomic_bool is_read[PLACES];
    _Atomic sn_status read_status; /* of the first read that failed */
    char reason[sizeof this_thread.message];
};

static char *place_of(size_t chunk) {
    return staging_buffer + chunk % PLACES * CHUNK_SIZE;
}

/* Returns false if there was no chunk to take. */
static bool read_next(struct round *round) {
    size_t chunk = round->next;
    do
        if (chunk >= round->open)
            return false;
    while (!atomic_compare_exchange_weak(&round->next, &chunk, chunk + 1));
    sn_status status = read_chunk(round->plan, &round->plan->chunks[chunk], place_of(chunk));
    if (status == SN_OK)
        round->is_read[chunk % PLACES] = true;
    else if (atomic_compare_exchange_strong(&round->read_status, &(sn_status){SN_OK}, status))
        snprintf(round->reason, sizeof round->reason, "%s", failure_reason());
    return true;
}

static void help(struct round *round) {
    round->workers++;
    for (int64_t idle_since = now(); round->next < round->plan->count;)
        if (read_next(round))
            idle_since = now();
        else
            pause_polling(idle_since, NEVER);
}

/* Whether one copy can take this chunk along with the one before it. */
static bool follows_on(const struct round *round, size_t chunk) {
    const struct chunk *chunks = round->plan->chunks;
    return chunk < round->end && chunk % CHUNKS_PER_COPY != 0 && chunks[chunk - 1].size == CHUNK_SIZE &&
           chunks[chunk].address == chunks[chunk - 1].address + CHUNK_SIZE &&
           chunks[chunk].allocation == chunks[chunk - 1].allocation;
}

static sn_status queue_copies(struct round *round) {
    while (round->queued < round->end && round->is_read[round->queued % PLACES]) {
        size_t first = round->queued, end = first + 1;
        while (follows_on(round, end) && round->is_read[end % PLACES])
            end++;
        if (follows_on(round, end) && round->copies_queued - round->copies_arrived >= COPIES_AHEAD)
            break;
        const struct chunk *chunks = round->plan->chunks;
        size_t size = (end - 1 - first) * CHUNK_SIZE + chunks[end - 1].size, copy = round->copies_queued++ % PLACES;
        TRY(DRIVER(cuMemcpyAsync, chunks[first].address, to_address(place_of(first)), size, round->stream));
        TRY(DRIVER(cuEventRecord, round->copies[copy].event, round->stream));
        round->copies[copy].end = end;
        while (round->queued < end)
            round->is_read[round->queued++ % PLACES] = false;
    }
    return SN_OK;
}

static sn_status note_arrivals(struct round *round) {
    for (; round->copies_arrived < round->copies_queued; round->copies_arrived++) {
        size_t copy = round->copies_arrived % PLACES;
        CUresult result = driver.cuEventQuery(round->copies[copy].event);
        if (result == CUDA_ERROR_NOT_READY)
            break;
        TRY(driver_check(result, "cuEventQuery"));
        round->arrived = round->copies[copy].end;
        round->open = smaller(round->arrived + PLACES, round->end);
    }
    return SN_OK;
}

static sn_status lead(struct round *round) {
    for (int64_t idle_since = now(); round->arrived < round->end && round->read_status == SN_OK;) {
        size_t arrived = round->arrived;
        TRY(queue_copies(round));
        TRY(note_arrivals(round));
        if ((round->workers < ENOUGH_WORKERS && read_next(round)) || round->arrived > arrived)
            idle_since = now();
        else
            pause_polling(idle_since, NEVER);
        /* The round ends with the chunks that have been taken, which are at least one, however late it began. */
        if (round->copies_queued > 0 && now() >= round->deadline) {
            round->end = atomic_exchange(&round->next, STOPPED);
            round->deadline = NEVER;
        }
    }
    return SN_OK;
}

static void run_worker(void *job, size_t worker) {
    struct round *round = job;
    if (worker > 0) {
        help(round);
    } else {
        round->status = lead(round);
        round->next = STOPPED;
    }
}

static void round_end(struct round *round) {
    for (size_t i = 0; i < PLACES && round->copies[i].event; i++)
        driver.cuEventDestroy(round->copies[i].event);
}

/* Loads chunks from `*next` on until the deadline, and moves `*next` past them. The caller has the staging buffer. */
static sn_status run_round(const struct plan *plan, int64_t deadline, size_t *next) {
    SCRATCH_STREAM(stream);
    __attribute__((cleanup(round_end))) struct round round = {
        plan, deadline, stream, *next, *next, plan->count, .open = smaller(*next + PLACES, plan->count), .next = *next};
    for (size_t i = 0; i < PLACES; i++)
        TRY(DRIVER(cuEventCreate, &round.copies[i].event, CU_EVENT_DISABLE_TIMING));
    worker_pool_run(worker_pool_size(), run_worker, &round);
    *next = round.arrived;
    return round.read_status ? fail(round.read_status, "%s", round.reason) : round.status;
}

/* Loads one chunk through plain memory, on this thread. */
static sn_status load_alone(const struct plan *plan, const struct chunk *chunk) {
    FREED char *bytes = malloc(chunk->size);
    if (!bytes)
        return fail_no_memory();
    TRY(read_chunk(plan, chunk, bytes));
    SCRATCH_STREAM(stream);
    TRY(DRIVER(cuMemcpyAsync, chunk->address, to_address(bytes), chunk->size, stream));
    return DRIVER(cuStreamSynchronize, stream);
}

/* While another thread's copy has the staging buffer, this load goes on alone, and tries again after each chunk. */
static sn_status load_some(const struct plan *plan, int64_t deadline, bool *may_stage, size_t *next) {
    ENTER(plan->packing->allocations->storage->resource.device);
    if (*may_stage) {
        TAKE_STAGING(staging);
        if (staging == STAGING_TAKEN)
            return run_round(plan, deadline, next);
        *may_stage = staging == STAGING_BUSY;
    }
    return load_alone(plan, &plan->chunks[(*next)++]);
}

sn_status read_tensors(const struct input *shards, const struct stored_tensor *tensors, const struct packing *packing,
                       struct progress_report *report) {
    __attribute__((cleanup(plan_free))) struct plan plan = {packing};
    TRY(plan_chunks(&plan, shards, tensors));
    bool may_stage = plan.count >= FEW_CHUNKS;
    for (size_t next = 0; next < plan.count;) {
        if (next > 0)
            TRY(report_progress(report, plan.chunks[next].done));
        TRY(load_some(&plan, report->due, &may_stage, &next));
    }
    return SN_OK;
}
