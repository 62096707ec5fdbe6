/* Sends many short-lived buffers from one shareable pool. Each goes back to the pool when the receiver is done. */
#include "example.h"

enum { BATCHES = 20 };

static int send_batches(const char *name) {
    sn_device device = first_device();
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_pool pool = {0};
    sn_pool_options options = {.struct_size = sizeof options, .shareable = true};
    int peer;
    check(sn_stream_create(device, NULL, &stream));
    check(sn_pool_create(device, &options, &pool));
    check(sn_listener_connect(name, 60000, &peer));
    for (int i = 0; i < BATCHES; i++) {
        SN_SCOPED sn_buffer batch = {0};
        SN_SCOPED sn_parcel parcel = {0};
        check(sn_pool_allocate(pool, 1000 * (size_t)(i + 1), stream, &batch));
        check(sn_buffer_fill(batch, (uint8_t)i, stream));
        check(sn_parcel_create(&parcel));
        check(sn_parcel_put_buffer(parcel, "batch", batch, NULL));
        check(sn_parcel_send(parcel, peer, SN_FOREVER));
    }
    /* Importing from a pool needs its exporter alive, so wait for the receiver to hang up. */
    return (int)read(peer, &(char){0}, 1) || close(peer);
}

static int receive_batches(const char *name) {
    SN_SCOPED sn_listener listener = {0};
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_pool pool = {0};
    int peer, right = 0;
    check(sn_listener_create(name, NULL, &listener));
    check(sn_listener_accept(listener, 60000, &peer));
    check(sn_stream_create(first_device(), NULL, &stream));
    for (int i = 0; i < BATCHES; i++) {
        SN_SCOPED sn_parcel parcel = {0};
        SN_SCOPED sn_buffer batch = {0};
        uint8_t first;
        check(sn_parcel_receive(peer, SN_FOREVER, &parcel));
        check(sn_parcel_get_buffer(parcel, "batch", NULL, &batch));
        if (i == 0) /* Holding the pool saves importing it again for each batch. */
            check(sn_buffer_pool(batch, &pool));
        check(sn_buffer_download(&first, batch, 1, stream));
        right += first == i;
    }
    printf("%d of %d batches are right\n", right, BATCHES);
    return close(peer) || right != BATCHES;
}

int main(void) {
    return run_both(receive_batches, send_batches);
}
