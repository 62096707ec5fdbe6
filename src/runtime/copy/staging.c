/* The bytes pass through a pinned staging buffer, whose chunks are used in turn. The device copies whole chunks. The
 * workers move bytes between the chunks and the caller's memory, in smaller pieces. Only the calling thread calls the
 * driver, since threads that queue copies at once put each other to sleep. */
#include "runtime/copy/staging.h"

#include <sennet/memory.h>
#include <sys/mman.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/clock.h"
#include "base/worker_pool.h"

enum { CHUNKS = 8, MAX_CHUNK = STAGING_SIZE / CHUNKS, PIECE = 128 << 10, HUGE_PAGE = 2 << 20 };
/* LINK_WORKERS fill a PCIe 5 link. Only a long upload gains from more, since it waits for the host's memory. */
enum { LINK_WORKERS = 12, LONG_UPLOAD_WORKERS = 14, MIN_WORKERS = 4 };

static pthread_mutex_t staging_lock = PTHREAD_MUTEX_INITIALIZER; /* held through a copy */
char *staging_buffer;

struct fresh_memory {
    char *bytes;
    atomic_size_t next;
};

static void touch_pages(void *job, size_t worker) {
    struct fresh_memory *memory = job;
    for (size_t at; (at = atomic_fetch_add(&memory->next, HUGE_PAGE)) < STAGING_SIZE;)
        memset(memory->bytes + at, 0, HUGE_PAGE);
}

/* cuMemHostAlloc would take some 17 ms, mostly in getting the pages one by one. The workers get them side by side, and
 * pinning pages that are already there is quick. */
static char *make_staging_buffer(void) {
    char *bytes = mmap(NULL, STAGING_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    madvise(bytes, STAGING_SIZE, MADV_HUGEPAGE);
    /* Without this, a write after a fork could move a page away from the one that the device knows. */
    if (madvise(bytes, STAGING_SIZE, MADV_DONTFORK) == 0) {
        worker_pool_run(worker_pool_size(), touch_pages, &(struct fresh_memory){bytes});
        if (driver.cuMemHostRegister(bytes, STAGING_SIZE, SN_PINNED_PORTABLE) == CUDA_SUCCESS)
            return bytes;
    }
    munmap(bytes, STAGING_SIZE);
    return NULL;
}

enum staging staging_take(void) {
    if (worker_pool_size() < 2)
        return STAGING_UNAVAILABLE;
    if (pthread_mutex_trylock(&staging_lock) != 0)
        return STAGING_BUSY;
    if (staging_buffer || (staging_buffer = make_staging_buffer()))
        return STAGING_TAKEN;
    pthread_mutex_unlock(&staging_lock);
    return STAGING_UNAVAILABLE;
}

void staging_give_back(const enum staging *staging) {
    if (*staging == STAGING_TAKEN)
        pthread_mutex_unlock(&staging_lock);
}

struct copy {
    CUstream stream;
    CUdeviceptr on_device;
    char *on_host;
    size_t size, chunk;
    bool upload;
    CUevent moved[CHUNKS];
    size_t queued, arrived; /* how many chunks have been queued on the stream, and how many copied */
    CUresult result;
    _Alignas(64) atomic_size_t open; /* the workers may move bytes up to this offset */
    _Alignas(64) atomic_size_t next; /* the offset of the next piece to take */
    atomic_size_t done[CHUNKS];      /* how many bytes of each chunk the workers have moved */
};

static bool is_long_upload(const struct copy *copy) {
    return copy->upload && copy->size / 2 > STAGING_SIZE;
}

/* A memcpy with non-temporal stores. A plain store would first fetch each cache line that it overwrites. Only a long
 * upload is quicker without these, since it goes round the staging buffer, which then stays in the cache. */
static void copy_past_cache(char *to, const char *from, size_t size) {
    size_t done = 0;
#ifdef __SSE2__
    done = smaller(-to_address(to) % 64, size);
    memcpy(to, from, done);
    for (; size - done >= 64; done += 64)
        for (size_t i = done; i < done + 64; i += 16)
            _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}

static char *staged(const struct copy *copy, size_t at) {
    return staging_buffer + at % (CHUNKS * copy->chunk);
}

/* Returns false if there was no piece to take. */
static bool move_piece(struct copy *copy) {
    size_t at = copy->next;
    do
        if (at >= copy->open)
            return false;
    while (!atomic_compare_exchange_weak(&copy->next, &at, at + PIECE));
    size_t size = smaller(PIECE, copy->size - at);
    if (is_long_upload(copy))
        memcpy(staged(copy, at), copy->on_host + at, size);
    else if (copy->upload)
        copy_past_cache(staged(copy, at), copy->on_host + at, size);
    else
        copy_past_cache(copy->on_host + at, staged(copy, at), size);
    copy->done[at / copy->chunk % CHUNKS] += size;
    return true;
}

/* A few workers can fill a slow link, so any other that is mostly idle leaves the job. */
static void help(struct copy *copy, size_t worker) {
    for (int64_t began = now(), idle_since = began, idle = 0; copy->next < copy->size;) {
        int64_t time = now();
        if (move_piece(copy)) {
            idle += time - idle_since;
            idle_since = now();
        } else if (worker >= MIN_WORKERS && idle + time - idle_since > MILLISECOND + (time - began) / 4 * 3) {
            return;
        } else {
            pause_polling(idle_since, NEVER);
        }
    }
}

/* An upload's chunk can be queued once the workers have filled it, and a download's once they have emptied the chunk
 * that it overwrites. */
static bool can_queue(const struct copy *copy, size_t size) {
    size_t done = copy->done[copy->queued % CHUNKS];
    return copy->upload ? done == size : copy->queued < CHUNKS || done == copy->chunk;
}

static CUresult queue_chunks(struct copy *copy) {
    for (size_t at; (at = copy->queued * copy->chunk) < copy->size; copy->queued++) {
        size_t size = smaller(copy->chunk, copy->size - at), place = copy->queued % CHUNKS;
        if (!can_queue(copy, size))
            break;
        copy->done[place] = 0;
        CUdeviceptr there = copy->on_device + at, here = to_address(staged(copy, at));
        CUresult result =
            driver.cuMemcpyAsync(copy->upload ? there : here, copy->upload ? here : there, size, copy->stream);
        if (result || (result = driver.cuEventRecord(copy->moved[place], copy->stream)))
            return result;
    }
    return CUDA_SUCCESS;
}

static CUresult note_arrivals(struct copy *copy) {
    CUresult result = CUDA_SUCCESS;
    while (copy->arrived < copy->queued && !(result = driver.cuEventQuery(copy->moved[copy->arrived % CHUNKS])))
        copy->arrived++;
    copy->open = smaller((copy->arrived + (copy->upload ? CHUNKS : 0)) * copy->chunk, copy->size);
    return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

static void lead(struct copy *copy) {
    for (int64_t idle_since = now(); copy->arrived * copy->chunk < copy->size || copy->next < copy->size;) {
        size_t arrived = copy->arrived;
        if ((copy->result = queue_chunks(copy)) || (copy->result = note_arrivals(copy))) {
            copy->next = copy->size; /* With no piece left, the workers stop. */
            return;
        }
        if (move_piece(copy) || copy->arrived > arrived)
            idle_since = now();
        else
            pause_polling(idle_since, NEVER);
    }
}

static void run_worker(void *copy, size_t worker) {
    worker == 0 ? lead(copy) : help(copy, worker);
}

static void copy_end(struct copy *copy) {
    if (copy->result != CUDA_SUCCESS) /* The next copy must not find this one still in the staging buffer. */
        driver.cuStreamSynchronize(copy->stream);
    for (size_t i = 0; i < CHUNKS && copy->moved[i]; i++)
        driver.cuEventDestroy(copy->moved[i]);
}

static sn_status copy_with_workers(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload) {
    size_t chunk = smaller(round_up(size / CHUNKS, PIECE), MAX_CHUNK);
    __attribute__((cleanup(copy_end))) struct copy copy = {stream, on_device, on_host, size, chunk, upload};
    for (size_t i = 0; i < CHUNKS; i++)
        TRY(DRIVER(cuEventCreate, &copy.moved[i], CU_EVENT_DISABLE_TIMING));
    size_t workers = smaller(worker_pool_size(), is_long_upload(&copy) ? LONG_UPLOAD_WORKERS : LINK_WORKERS);
    worker_pool_run(workers, run_worker, &copy);
    return driver_check(copy.result, "cuMemcpyAsync");
}

/* The driver may return before an upload has arrived, or before it has even read from pinned memory, so this always
 * waits for the stream. */
sn_status copy_plainly(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload) {
    CUdeviceptr here = to_address(on_host);
    TRY(DRIVER(cuMemcpyAsync, upload ? on_device : here, upload ? here : on_device, size, stream));
    return DRIVER(cuStreamSynchronize, stream);
}

/* While another copy has the workers, this one goes on without them, a chunk at a time. If the staging buffer cannot be
 * had at all, the driver copies everything. */
static sn_status copy_staged(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload) {
    while (size > 0) {
        TAKE_STAGING(staging);
        if (staging == STAGING_TAKEN)
            return copy_with_workers(stream, on_device, on_host, size, upload);
        size_t step = staging == STAGING_BUSY && size >= MAX_CHUNK + STAGING_MIN_SIZE ? MAX_CHUNK : size;
        TRY(copy_plainly(stream, on_device, on_host, step, upload));
        on_device += step, on_host += step, size -= step;
    }
    return SN_OK;
}

/* This waits for the stream first. So earlier work is not timed, and never keeps the workers from other threads. */
sn_status copy_pageable(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload) {
    TRY(DRIVER(cuStreamSynchronize, stream));
    bool stages = chooser_says_stage(size, upload);
    int64_t began = now();
    TRY((stages ? copy_staged : copy_plainly)(stream, on_device, on_host, size, upload));
    chooser_note(size, upload, stages, now() - began);
    return SN_OK;
}
