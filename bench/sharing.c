/* Growing a buffer, and passing many slices of one. */
#include <spawn.h>

#include "bench.h"

enum { ROUNDS = 9, STEPS = 64, SLICES = 300, PATIENCE_MS = 60000 };
#define STEP (64 * MiB)

static double grow_bare(void) {
    struct {
        int type, handle_types;
        struct location location;
        char rest[16];
    } exportable = {1, 1, {1, 0}};
    struct {
        struct location location;
        int flags;
    } read_write = {{1, 0}, 3};
    char *base;
    void *handles[STEPS];
    RAW(cuMemAddressReserve, &base, STEPS * STEP, 0, NULL, 0);
    double start = now_us();
    for (size_t i = 0; i < STEPS; i++) {
        RAW(cuMemCreate, &handles[i], STEP, &exportable, 0);
        RAW(cuMemMap, base + i * STEP, STEP, 0, handles[i], 0);
        RAW(cuMemSetAccess, base + i * STEP, STEP, &read_write, 1);
    }
    double time = now_us() - start;
    for (size_t i = 0; i < STEPS; i++) {
        RAW(cuMemUnmap, base + i * STEP, STEP);
        RAW(cuMemRelease, handles[i]);
    }
    RAW(cuMemAddressFree, base, STEPS * STEP);
    return time;
}

static double grow(void) {
    SN_SCOPED sn_buffer buffer = {0};
    check(sn_buffer_create_growable(device, 0, STEPS * STEP, &buffer));
    double start = now_us();
    for (size_t i = 1; i <= STEPS; i++)
        check(sn_buffer_resize(buffer, i * STEP, 0));
    return now_us() - start;
}

void bench_grow(void) {
    double times[2][ROUNDS];
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        usleep(50000); /* The driver clears freed memory in the background. */
        times[turn % 2][turn / 2] = turn % 2 ? grow() : grow_bare();
    }
    double bare = median(times[0], ROUNDS), ours = median(times[1], ROUNDS);
    printf("\ngrow to 4 GiB in 64 MiB steps: bare %.0f us, sennet %.0f us, ratio %.3f (goal 1.2)\n", bare, ours,
           ours / bare);
}

static const char *slice_name(size_t index) {
    static char names[SLICES][32];
    if (!names[index][0])
        snprintf(names[index], sizeof names[index], "layer.%zu.weight", index);
    return names[index];
}

/* From the first put until the receiver has every slice. Each round has a new buffer, so each pays for its import. */
static double pass_slices(int peer) {
    size_t size = 8192 * MiB, each = size / SLICES;
    SN_SCOPED sn_buffer whole = {0};
    SN_SCOPED sn_parcel parcel = {0};
    sn_buffer slices[SLICES];
    check(sn_buffer_create(device, SN_MEMORY_SHARED, size, &whole));
    for (size_t i = 0; i < SLICES; i++) {
        SN_SCOPED sn_buffer head = {0};
        check(sn_buffer_slice(whole, i * each, each, &slices[i]));
        check(sn_buffer_slice(slices[i], 0, 1, &head));
        check(sn_buffer_fill(head, (uint8_t)i, stream));
    }
    check(sn_stream_synchronize(stream, SN_FOREVER));
    hear(peer);
    double start = now_us();
    check(sn_parcel_create(&parcel));
    for (size_t i = 0; i < SLICES; i++)
        check(sn_parcel_put_buffer(parcel, slice_name(i), slices[i], NULL));
    check(sn_parcel_send(parcel, peer, PATIENCE_MS));
    hear(peer);
    double time = now_us() - start;
    for (size_t i = 0; i < SLICES; i++)
        sn_release(slices[i]);
    return time;
}

void play_slice_receiver(void) {
    for (int round = 0; round < ROUNDS; round++) {
        SN_SCOPED sn_parcel parcel = {0};
        sn_buffer slices[SLICES];
        tell(PARENT, 0);
        check(sn_parcel_receive(PARENT, PATIENCE_MS, &parcel));
        for (size_t i = 0; i < SLICES; i++)
            check(sn_parcel_get_buffer(parcel, slice_name(i), NULL, &slices[i]));
        tell(PARENT, 0);
        for (size_t i = 0; i < SLICES; i++) {
            uint8_t head;
            check(sn_buffer_download(&head, slices[i], 1, stream));
            if (head != (uint8_t)i)
                raw_failed("checking a slice", (int)i);
            sn_release(slices[i]);
        }
    }
}

/* Gives 0 if the script could not tell, which it then says itself. */
static double time_pytorch(void) {
    int ends[2];
    posix_spawn_file_actions_t actions;
    pid_t child;
    if (pipe(ends) || posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, ends[1], 1) ||
        posix_spawnp(&child, "python3", &actions, NULL, (char *[]){"python3", TORCH_SCRIPT, NULL}, environ))
        return 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    char text[64] = "";
    ssize_t size = read(ends[0], text, sizeof text - 1);
    waitpid(child, NULL, 0);
    close(ends[0]);
    return size > 0 ? strtod(text, NULL) : 0;
}

void bench_slices(void) {
    sn_release(stream); /* One whose native handle has been given out is slower to wait for. */
    check(sn_stream_create(device, NULL, &stream));
    int peer = spawn("--slices");
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        times[round] = pass_slices(peer);
    await_children();
    close(peer);
    double ours = median(times, ROUNDS), theirs = on_gpu ? time_pytorch() : 0;
    printf("\n300 slices of 8 GiB put, sent and got: sennet %.0f us", ours);
    if (theirs > 0)
        printf(", torch.multiprocessing %.0f us, %.1f times faster (goal 10)\n", theirs, theirs / ours);
    else
        printf("; comparing needs PyTorch and a GPU\n");
}
