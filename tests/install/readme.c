/* readme KERNELS: runs the README's C code with nothing but an installed sennet. It needs a store's server, and a
 * checkpoint in t5-small. Each function declares the variables that its block of code assumes. */
#include <sys/wait.h>
#include <unistd.h>

#include "manual/getting-started.2.c"

static const size_t pixels = 256;
static const sn_launch_config config = {sizeof config, .grid = {1}, .block = {32}};
static sn_device device;
static sn_stream stream;
static sn_library library;

static void produce(void) {
    sn_producer producer;
    sn_buffer frame;
    sn_kernel render;
    size_t frame_size = pixels * sizeof(uint32_t);
    check(sn_library_kernel(library, "write_pattern", &render));
#include "manual/README.2.c"
}

static void consume(void) {
    sn_consumer consumer;
    sn_buffer frame, results;
    sn_kernel detect;
    unsigned wrong;
    check(sn_library_kernel(library, "check_pattern", &detect));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof wrong, &results));
    check(sn_buffer_fill(results, 0, stream));
#include "manual/README.3.c"
    puts(sn_last_error());
    check(sn_buffer_download(&wrong, results, sizeof wrong, stream));
    printf("%u wrong\n", wrong);
}

static void load(void) {
    sn_store store;
    sn_parcel model;
    sn_buffer weights;
    char bytes[4];
#include "manual/README.4.c"
    check(sn_buffer_download(bytes, weights, sizeof bytes, stream));
    printf("%.4s\n", bytes);
}

int main(int count, char **arguments) {
    pid_t child = fork();
    int status = 0;
    alarm(60);
    check(sn_device_get(0, &device));
    check(sn_stream_create(device, NULL, &stream));
    check(sn_library_load_file(device, arguments[count - 1], &library));
    if (child == 0) {
        produce();
        return 0;
    }
    consume();
    load();
    return waitpid(child, &status, 0) != child || status != 0;
}
