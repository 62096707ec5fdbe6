/* Passing 300 buffers to another process. Each round has new memory, so each pays for its exports and imports. */
#include "bench.h"

enum { ROUNDS = 9, COUNT = 300 };
enum route { DONE, SLICES, SLICES_WAITING, POOL, VIRTUAL, LEGACY };

static int receiver;
static enum route route;

static const char *name_of(size_t index) {
    static char names[COUNT][32];
    if (!names[index][0])
        snprintf(names[index], sizeof names[index], "layer.%zu.weight", index);
    return names[index];
}

static void make_buffers(sn_buffer buffers[COUNT], sn_stream on) {
    size_t each = on_gpu ? 28 * MiB : 2 * MiB, whole_size = 8 * GiB;
    SN_SCOPED sn_buffer whole = {0};
    SN_SCOPED sn_pool pool = {0};
    if (route <= SLICES_WAITING)
        check(sn_buffer_create(device, SN_MEMORY_SHARED, whole_size, &whole));
    if (route == POOL)
        check(sn_pool_create(device, &(sn_pool_options){sizeof(sn_pool_options), .shareable = true}, &pool));
    for (size_t i = 0; i < COUNT; i++) {
        SN_SCOPED sn_buffer head = {0};
        check(whole.id ? sn_buffer_slice(whole, i * (whole_size / COUNT), whole_size / COUNT, &buffers[i])
              : pool.id
                  ? sn_pool_allocate(pool, each, on, &buffers[i])
                  : sn_buffer_create(device, route == LEGACY ? SN_MEMORY_LEGACY : SN_MEMORY_SHARED, each, &buffers[i]));
        check(sn_buffer_slice(buffers[i], 0, 1, &head));
        check(sn_buffer_fill(head, (uint8_t)i, on));
    }
    check(sn_stream_synchronize(on, SN_FOREVER));
}

/* Times one round, from the first put until the receiver has every buffer. */
static double pass_buffers(void) {
    sn_stream on;
    sn_parcel parcel;
    sn_buffer buffers[COUNT];
    check(sn_stream_create(device, NULL, &on));
    make_buffers(buffers, on);
    tell(receiver, route);
    hear(receiver);
    double start = now_us();
    check(sn_parcel_create(&parcel));
    for (size_t i = 0; i < COUNT; i++) {
        /* The slices share one buffer, so waiting for the work on the first waits for all. */
        sn_export_options options = {sizeof options, .no_wait = route == SLICES && i > 0};
        check(sn_parcel_put_buffer(parcel, name_of(i), buffers[i], &options));
    }
    check(sn_parcel_send(parcel, receiver, PATIENCE_MS));
    double time = (double)hear(receiver) - start;
    hear(receiver);
    sn_release(parcel);
    for (size_t i = 0; i < COUNT; i++)
        sn_release(buffers[i]);
    sn_release(on);
    usleep(50000); /* Gives the leases time to end. */
    check(sn_device_trim(device));
    return time;
}

void play_parcel_receiver(void) {
    while (hear(PARENT) != DONE) {
        sn_parcel parcel;
        sn_buffer buffers[COUNT];
        tell(PARENT, 0);
        check(sn_parcel_receive(PARENT, PATIENCE_MS, &parcel));
        for (size_t i = 0; i < COUNT; i++)
            check(sn_parcel_get_buffer(parcel, name_of(i), NULL, &buffers[i]));
        tell(PARENT, (size_t)now_us());
        for (size_t i = 0; i < COUNT; i++) {
            uint8_t head;
            check(sn_buffer_download(&head, buffers[i], 1, stream));
            expect(head == (uint8_t)i, "checking a buffer");
            sn_release(buffers[i]);
        }
        sn_release(parcel);
        check(sn_device_trim(device));
        tell(PARENT, 0);
    }
}

static double pass_by_torch(void) {
    return python_round(route <= SLICES_WAITING ? "views" : "tensors");
}

static struct row compare_route(enum route chosen, const char *name, size_t rounds) {
    route = chosen;
    return compare(name, pass_buffers, "torch.multiprocessing", pass_by_torch, rounds);
}

void bench_sharing(void) {
    receiver = spawn("--parcels");
    report(compare_route(SLICES, "share_slices", 2 * ROUNDS + 1), 0.05);
    report(compare_route(SLICES_WAITING, "share_slices_each_waiting", ROUNDS), 0);
    static const char *const names[] = {"share_many_pool", "share_many_virtual", "share_many_legacy"};
    struct row best = {0};
    for (enum route each = POOL; each <= LEGACY; each++) {
        struct row row = compare_route(each, names[each - POOL], 5);
        report(row, 0);
        best = each == POOL || row.ours.median < best.ours.median ? row : best;
    }
    report_as("share_many", best, 1.00);
    tell(receiver, DONE);
    await_children();
    close(receiver);
}
