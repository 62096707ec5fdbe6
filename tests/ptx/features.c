/* ptx_features FILE: launches every kernel of features.cu, which check themselves. */
#include <sennet/sennet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "features.h"

enum { MAX_KERNELS = 64, PATIENCE_MS = 30000 };

static void check(sn_status status) {
    if (status == SN_UNSUPPORTED && strstr(sn_last_error(), "needs compute capability")) {
        puts("skipped: there is no GPU as new as the PTX");
        exit(77);
    }
    if (status != SN_OK) {
        fprintf(stderr, "%s\n", sn_last_error());
        exit(1);
    }
}

int main(int count, char **arguments) {
    sn_device device;
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_buffer words = {0};
    const char *names[MAX_KERNELS];
    size_t total;
    check(sn_device_get(0, &device));
    check(sn_stream_create(device, NULL, &stream));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, WORDS * sizeof(int), &words));
    check(sn_library_load_file(device, arguments[count - 1], &library));
    check(sn_library_kernel_names(library, names, MAX_KERNELS, &total));
    sn_launch_config config = {.struct_size = sizeof config, .grid = {BLOCKS}, .block = {THREADS}, .cooperative = true};
    for (size_t i = 0; i < total && i < MAX_KERNELS; i++) {
        SN_SCOPED sn_kernel kernel = {0};
        check(sn_library_kernel(library, names[i], &kernel));
        check(sn_buffer_fill(words, 0, stream));
        check(sn_launch(kernel, &config, stream, SN_ARGS(words)));
        check(sn_stream_synchronize(stream, PATIENCE_MS));
        printf("%s: right\n", names[i]);
    }
    return total == 0 || total > MAX_KERNELS;
}
