/* A user's program, as C or as C++. One of its functions shares a name with a private one in the library. */
#include <sennet/sennet.h>

/* abidiff sees only the constants that are part of a function's type, so the others are pinned here. */
typedef char constants_are_as_released[SN_FOREVER + 1 == 0 && SN_EVENT_BLOCKING == 1 && SN_EVENT_NO_TIMING == 2 &&
                                               SN_EVENT_INTERPROCESS == 4 && SN_PINNED_PORTABLE == 1 &&
                                               SN_PINNED_WRITE_COMBINED == 4 && SN_KERNEL_MAX_DYNAMIC_SHARED == 8
                                           ? 1
                                           : -1];

int now(void);
int now(void) {
    return 0;
}

static sn_arg_kind kind_of_first(sn_args args) {
    return args.items[0].kind;
}

int main(void) {
    sn_device device;
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_consumer consumer = {0};
    sn_buffer frame;
    sn_kernel none = {0};
    sn_texture texture = {0};
    sn_surface surface = {0};
    char byte = 0;
    return sn_device_get(0, &device) || sn_stream_create(device, NULL, &stream) ||
           sn_producer_create(device, "./frames", 1, NULL, &producer) ||
           sn_consumer_open("./frames", NULL, 20000, &consumer) || sn_producer_loan(producer, 20000, &frame) ||
           sn_buffer_fill(frame, 5, stream) || sn_producer_publish(producer, frame, NULL) ||
           sn_consumer_receive(consumer, 20000, &frame, NULL) || sn_buffer_download(&byte, frame, 1, stream) ||
           byte != 5 || sn_launch(none, NULL, stream, SN_ARGS()) != SN_BAD_HANDLE ||
           sn_launch(none, NULL, stream, SN_ARGS(frame, 1.0f, &byte)) != SN_BAD_HANDLE || sn_release(frame) || now() ||
           kind_of_first(SN_ARGS(texture)) != SN_ARG_TEXTURE || kind_of_first(SN_ARGS(surface)) != SN_ARG_SURFACE;
}
