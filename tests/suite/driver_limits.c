/* The process's limits, where the driver, its loader or NVRTC meets them. */
#include "rlimits.h"
#include "routes.h"

struct limit {
    uint8_t resource;
    rlim_t before;
};

static void restore_limit(const struct limit *limit) {
    set_limit(limit->resource, limit->before);
}

/* Lowers a limit to the end of the scope. */
#define LIMITED(resource, value) GUARD(struct limit, restore_limit) = {resource, set_limit(resource, value)}

COLD_TEST(starting_out_of_descriptors_says_so_and_works_once_there_is_room) {
    SN_SCOPED sn_stream first = {0};
    CHECK(setenv("SENNET_DRIVER", "auto", 1) == 0);
    SQUEEZED(sn_device_get(0, &device));
    CHECK(refusals > 0);
    SQUEEZED(sn_stream_create(device, NULL, &first));
    OK(sn_release(first));
    use_device();
}

SOFT_TEST(loading_code_out_of_descriptors_says_so) {
    CHECK(setenv("SENNET_SOFT_MACHINE", "volta", 1) == 0); /* so that compiling gets as far as NVRTC */
    use_device();
    SN_SCOPED sn_library library = {0};
    {
        LIMITED(RLIMIT_NOFILE, 0);
        FAILS(SN_LIMIT, "NVRTC ran out of descriptors", sn_library_compile(device, "", NULL, &library));
    }
    for (rlim_t allowed = 0; !library.id; allowed++) {
        LIMITED(RLIMIT_NOFILE, allowed);
        sn_status status = sn_library_load_file(device, kernels_path(), &library);
        if (status != SN_OK)
            FAILS(SN_LIMIT, "ulimit -n", status);
    }
}

SOFT_TEST(software_device_names_the_limit_on_file_size) {
    use_device();
    LIMITED(RLIMIT_FSIZE, 8);
    sn_buffer buffer;
    FAILS(SN_LIMIT, "ulimit -f", sn_buffer_create(device, SN_MEMORY_SHARED, KiB, &buffer));
    FAILS(SN_LIMIT, "ulimit -f", sn_buffer_create(device, SN_MEMORY_LEGACY, KiB, &buffer));
    FAILS(SN_LIMIT, "ulimit -f", sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &(sn_pool){0}));
    FAILS(SN_LIMIT, "ulimit -f",
          sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS | SN_EVENT_NO_TIMING),
                          &(sn_event){0}));
    FAILS(SN_LIMIT, "ulimit -f", sn_library_load_file(device, kernels_path(), &(sn_library){0}));
    OK(sn_release(new_buffer(SN_MEMORY_DEVICE, KiB)));
    OK(sn_release(new_buffer(SN_MEMORY_MANAGED, KiB)));
}

/* The software device cannot draw a graph, so this writes the file in its place. */
static CUresult print_dot(CUgraph graph, const char *path, unsigned flags) {
    FILE *file = fopen(path, "w");
    CHECK(file);
    fputs("digraph dot {\n}\n", file);
    fclose(file);
    return CUDA_SUCCESS;
}

TEST(dot_file_past_the_limit_on_file_size_is_an_error) {
    if (!on_gpu)
        driver.cuGraphDebugDotPrint = print_dot;
    char path[256];
    snprintf(path, sizeof path, "%s/graph.dot", folder);
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    SN_SCOPED sn_graph graph = {0};
    OK(sn_capture_begin(stream));
    OK(sn_buffer_fill(buffer, 1, stream));
    OK(sn_capture_end(stream, &graph));
    {
        LIMITED(RLIMIT_FSIZE, 8);
        FAILS(SN_LIMIT, "ulimit -f", sn_graph_write_dot(graph, path));
    }
    OK(sn_graph_write_dot(graph, path));
    sigset_t blocked;
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGXFSZ));
}
