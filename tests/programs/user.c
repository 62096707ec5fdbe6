/* A user's program, as C or as C++. It has a function of the same name as one inside the library. */
#include <sennet/sennet.h>

int now(void);
int now(void) {
    return 0;
}

static sn_arg_kind kind_of_first(sn_args args) {
    return args.items[0].kind;
}

int main(void) {
    sn_device device;
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_stream stream = {0};
    sn_kernel none = {0};
    sn_texture texture = {0};
    sn_surface surface = {0};
    char byte = 0;
    return sn_device_get(0, &device) || sn_stream_create(device, NULL, &stream) ||
           sn_buffer_create(device, SN_MEMORY_DEVICE, 1, &buffer) || sn_buffer_fill(buffer, 5, stream) ||
           sn_buffer_download(&byte, buffer, 1, stream) || byte != 5 ||
           sn_launch(none, NULL, stream, SN_ARGS()) != SN_BAD_HANDLE ||
           sn_launch(none, NULL, stream, SN_ARGS(buffer, 1.0f, &byte)) != SN_BAD_HANDLE || sn_release(buffer) ||
           now() || kind_of_first(SN_ARGS(texture)) != SN_ARG_TEXTURE ||
           kind_of_first(SN_ARGS(surface)) != SN_ARG_SURFACE;
}
