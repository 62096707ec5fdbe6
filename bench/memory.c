/* Copies of malloc's memory, and growing a buffer. */
#include "bench.h"

static struct {
    size_t size;
    bool upward;
    bool is_cold; /* Each round takes the next stretch of the memory, which has long left the cache. */
    sn_buffer buffer;
    void *address;
    uint64_t *sources, *targets; /* `capacity` bytes each */
    size_t capacity;
    uint64_t *source, *target, serial;
} copy;

/* Each round writes a new mark in every page, so that a copy that skipped a page would be noticed. */
static void mark_pages(void) {
    copy.serial++;
    for (size_t i = 0; i < copy.size / 8; i += 512)
        copy.source[i] = copy.serial << 32 | i;
}

static void move(bool upward, bool by_cudart) {
    if (by_cudart && upward)
        cudart->upload(copy.address, copy.source, copy.size);
    else if (by_cudart)
        cudart->download(copy.target, copy.address, copy.size);
    else if (upward)
        check(sn_buffer_upload(copy.buffer, copy.source, copy.size, stream));
    else
        check(sn_buffer_download(copy.target, copy.buffer, copy.size, stream));
}

/* Small copies are timed in a batch, until the last has arrived. */
static double time_copies(bool by_cudart) {
    size_t count = copy.size <= MiB ? 32 : 1;
    size_t at = copy.is_cold ? copy.serial % (copy.capacity / copy.size) * copy.size / 8 : 0;
    copy.source = copy.sources + at;
    copy.target = copy.targets + at;
    mark_pages();
    if (!copy.upward)
        move(true, false);
    check(sn_stream_synchronize(stream, SN_FOREVER));
    if (copy.is_cold)
        usleep(5000); /* As between two video frames, every thread goes to sleep. */
    double start = now_us();
    for (size_t i = 0; i < count; i++)
        move(copy.upward, by_cudart);
    by_cudart ? cudart->synchronize() : check(sn_stream_synchronize(stream, SN_FOREVER));
    double time = (now_us() - start) / (double)count;
    if (copy.upward)
        move(false, false);
    for (size_t i = 0; i < copy.size / 8; i += 512)
        expect(copy.target[i] == copy.source[i], "checking a copy");
    return time;
}

static double our_copy(void) {
    return time_copies(false);
}

static double their_copy(void) {
    return cudart ? time_copies(true) : 0;
}

static struct row compare_copies(bool upward, size_t size) {
    char name[32];
    size_t unit = size >= GiB ? GiB : size >= MiB ? MiB : KiB;
    snprintf(name, sizeof name, "%s%s_%zu%c", copy.is_cold ? "cold_" : "", upward ? "upload" : "download", size / unit,
             unit == GiB   ? 'g'
             : unit == MiB ? 'm'
                           : 'k');
    copy.upward = upward;
    copy.size = size;
    for (int i = 0; i < 6 && size <= 64 * MiB; i++) /* sennet tries both of its ways on the first copies of a size. */
        our_copy();
    struct row row = compare(name, our_copy, "cudaMemcpy", their_copy,
                             size > 64 * MiB    ? 7
                             : size > 256 * KiB ? 21
                                                : 101);
    /* The rounds check one word in each page. This checks every byte, after clearing what the peer's copies left. */
    check(sn_buffer_fill(copy.buffer, 0, stream));
    memset(copy.target, 0, size);
    our_copy();
    expect(memcmp(copy.source, copy.target, size) == 0, "checking a copy");
    return row;
}

static struct row worse_of(struct row one, struct row other) {
    return ratio_of(&one) > ratio_of(&other) ? one : other;
}

static void compare_middling_copies(void) {
    struct row worst = {0};
    copy.is_cold = true;
    for (int upward = 1; upward >= 0; upward--)
        for (size_t size = 2 * MiB; size <= 32 * MiB && size <= copy.capacity; size *= 2) {
            struct row row = compare_copies(upward, size);
            report(row, 0);
            worst = size >= 8 * MiB ? worse_of(row, worst) : worst;
        }
    copy.is_cold = false;
    report_as("copy_middle", worst, 0.60);
}

static void *pinned;

static double pinned_copy(void) {
    if (!cudart)
        return 0;
    double start = now_us();
    copy.upward ? cudart->upload(copy.address, pinned, copy.size) : cudart->download(pinned, copy.address, copy.size);
    cudart->synchronize();
    return now_us() - start;
}

static void compare_with_link(void) {
    SN_SCOPED sn_buffer buffer = {0};
    check(sn_buffer_create(device, SN_MEMORY_PINNED, copy.capacity, &buffer));
    check(sn_buffer_host(buffer, &pinned));
    struct row worst = {0};
    copy.size = copy.capacity;
    for (int upward = 1; upward >= 0; upward--) {
        copy.upward = upward;
        struct row row = compare(upward ? "upload_link" : "download_link", our_copy, "pinned memory", pinned_copy, 7);
        report(row, 0);
        worst = worse_of(row, worst);
    }
    report_as("copy_link", worst, 1.15);
}

void bench_copies(void) {
    size_t most = copy.capacity = on_gpu ? GiB : 16 * MiB;
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, most, &copy.buffer));
    check(sn_buffer_address(copy.buffer, stream, &copy.address));
    expect((copy.sources = malloc(most)) && (copy.targets = malloc(most)), "malloc");
    for (size_t i = 0; i < most / 8; i++)
        copy.sources[i] = copy.targets[i] = i * 0x9e3779b97f4a7c15, copy.targets[i]++;
    struct row worst = {0};
    for (int upward = 1; upward >= 0; upward--)
        for (size_t size = 4 * KiB; size <= most; size *= size < 64 * MiB ? 2 : 4) {
            struct row row = compare_copies(upward, size);
            report(row, size < GiB ? 0 : upward ? 0.17 : 0.45);
            worst = worse_of(row, worst);
        }
    report_as("copy_worst", worst, 1.10);
    compare_middling_copies();
    compare_with_link();
    sn_release(copy.buffer);
    free(copy.sources);
    free(copy.targets);
}

enum { STEPS = 64 };
#define STEP (64 * MiB)

/* The first bytes are written after the first step, and must be there after the last. */
static double our_growth(void) {
    SN_SCOPED sn_buffer buffer = {0}, end = {0};
    char kept[8] = "";
    usleep(50000); /* The driver clears freed memory in the background. */
    double start = now_us();
    check(sn_buffer_create_growable(device, STEP, STEPS * STEP, &buffer));
    check(sn_buffer_upload(buffer, "growing", sizeof kept, stream));
    for (size_t i = 2; i <= STEPS; i++)
        check(sn_buffer_resize(buffer, i * STEP, 0));
    check(sn_buffer_download(kept, buffer, sizeof kept, stream));
    expect(strcmp(kept, "growing") == 0, "keeping bytes while growing");
    double time = now_us() - start;
    check(sn_buffer_slice(buffer, STEPS * STEP - sizeof kept, sizeof kept, &end));
    check(sn_buffer_upload(end, "the end", sizeof kept, stream));
    check(sn_buffer_download(kept, end, sizeof kept, stream));
    expect(strcmp(kept, "the end") == 0, "reaching the end");
    return time;
}

static double their_growth(void) {
    void *memory = NULL;
    size_t capacity = 0;
    char kept[8] = "";
    if (!cudart)
        return 0;
    usleep(50000);
    double start = now_us();
    cudart->grow(&memory, &capacity, STEP);
    cudart->upload(memory, "growing", sizeof kept);
    for (size_t i = 2; i <= STEPS; i++)
        cudart->grow(&memory, &capacity, i * STEP);
    cudart->download(kept, memory, sizeof kept);
    expect(strcmp(kept, "growing") == 0, "keeping bytes while growing");
    double time = now_us() - start;
    cudart->grow(&memory, &capacity, 0);
    return time;
}

void bench_grow(void) {
    report(compare("grow", our_growth, "doubling by cudaMalloc", their_growth, 15), 0.75);
}
