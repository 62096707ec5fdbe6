/* Hands a buffer to another process. The sender releases it at once, and the memory stays alive for the receiver. */
#include "example.h"

static int send_buffer(const char *name) {
    sn_device device = first_device();
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_buffer weights = {0};
    check(sn_stream_create(device, NULL, &stream));
    check(sn_buffer_create(device, SN_MEMORY_SHARED, 1 << 20, &weights));
    check(sn_buffer_fill(weights, 42, stream));

    SN_SCOPED sn_parcel parcel = {0};
    sn_export_options options = {.struct_size = sizeof options, .read_only = true};
    check(sn_parcel_create(&parcel));
    check(sn_parcel_put_buffer(parcel, "weights", weights, &options)); /* Waits for the fill. */

    int peer;
    check(sn_listener_connect(name, 60000, &peer));
    check(sn_parcel_send(parcel, peer, SN_FOREVER));
    return close(peer);
}

static int receive_buffer(const char *name) {
    SN_SCOPED sn_listener listener = {0};
    int peer;
    check(sn_listener_create(name, NULL, &listener));
    check(sn_listener_accept(listener, 60000, &peer));

    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_buffer weights = {0};
    check(sn_parcel_receive(peer, SN_FOREVER, &parcel));
    check(sn_parcel_get_buffer(parcel, "weights", NULL, &weights));
    close(peer);

    SN_SCOPED sn_stream stream = {0};
    sn_buffer_info info = {.struct_size = sizeof info};
    uint8_t first;
    check(sn_buffer_describe(weights, &info));
    check(sn_stream_create(info.device, NULL, &stream));
    check(sn_buffer_download(&first, weights, 1, stream));
    printf("received %zu bytes, which begin with %d\n", (size_t)info.size, first);
    return first != 42;
}

int main(void) {
    return run_both(receive_buffer, send_buffer);
}
