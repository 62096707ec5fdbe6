/* Run-time compilation, and the launches and kernel details that a host build lacks. */
#include "harness.h"

static sn_library compile(const char *source, const sn_compile_options *options) {
#ifndef __GLIBC__
    skip_test("NVRTC needs glibc");
#endif
    sn_library library;
    sn_status status = sn_library_compile(device, source, options, &library);
    if (status == SN_UNSUPPORTED && strstr(sn_last_error(), "cannot load NVRTC"))
        skip_test("there is no NVRTC");
    OK(status);
    return library;
}

static sn_kernel kernel_of(sn_library library, const char *name) {
    sn_kernel kernel;
    OK(sn_library_kernel(library, name, &kernel));
    return kernel;
}

#define SHAPE(...) OPTIONS(sn_launch_config, __VA_ARGS__)

TEST(compiled_library_has_kernels_by_their_cxx_names) {
    SN_SCOPED sn_library library =
        compile("namespace ns { template <class T> __global__ void put(T *p, T value) { *p = value; }\n"
                "template __global__ void put(int *, int); template __global__ void put(long *, long); }",
                NULL);
    SN_SCOPED sn_kernel kernel = {0};
    FAILS(SN_INVALID_ARGUMENT, "ns::put<long>(long*, long)", sn_library_kernel(library, "put", &kernel));
    FAILS(SN_NOT_FOUND, "ns::put<int>(int*, int)", sn_library_kernel(library, "putt", &kernel));
    OK(sn_library_kernel(library, "ns::put<int>", &kernel));
    SN_SCOPED sn_buffer counter = new_counter();
    OK(sn_launch(kernel, SHAPE(.grid = {1}, .block = {1}), stream, SN_ARGS(counter, 7)));
    EQUAL(read_counter(counter, stream), 7);
}

TEST(compiled_library_has_its_flags_headers_globals_and_image) {
    sn_library library = compile("#include \"one.h\"\n__device__ unsigned total = 5; __constant__ unsigned step;\n"
                                 "extern \"C\" __global__ void add() { total += step + ONE + TEN; }\n"
                                 "extern \"C\" __global__ void idle() {}\n",
                                 OPTIONS(sn_compile_options, .flag_count = 1, .flags = (const char *[]){"-DTEN=10"},
                                         .header_count = 1, .headers = &(sn_header){"one.h", "#define ONE 1"}));
    const char *names[2];
    const void *image;
    size_t count, size;
    SN_SCOPED sn_library again = {0};
    SN_SCOPED sn_buffer total = {0}, step = {0};
    OK(sn_library_kernel_names(library, names, 2, &count));
    CHECK(count == 2 && strcmp(names[names[0][0] != 'a'], "add") == 0 &&
          strcmp(names[names[0][0] == 'a'], "idle") == 0);
    OK(sn_library_image(library, &image, &size));
    OK(sn_library_load(device, image, size, &again));
    OK(sn_release(library));
    FAILS(SN_NOT_FOUND, "loaded", sn_library_image(again, &image, &size));
    FAILS(SN_NOT_FOUND, "no variable \"add\"", sn_library_global(again, "add", &total));
    OK(sn_library_global(again, "total", &total));
    OK(sn_library_global(again, "step", &step));
    sn_kernel add = kernel_of(again, "add");
    OK(sn_buffer_fill32(step, 100, stream));
    OK(sn_launch(add, SHAPE(.grid = {1}, .block = {1}), stream, SN_ARGS()));
    OK(sn_release(add) | sn_release(again));
    reclaimer_flush();
    CHECK(size_of(total) == 4 && read_counter(total, stream) == 116);
}

TEST(compiling_explains_its_failures) {
    sn_library library;
    FAILS(SN_INVALID_ARGUMENT, "flag 0",
          sn_library_compile(device, "", OPTIONS(sn_compile_options, .flag_count = 1), &library));
    setenv("SENNET_NVRTC", "/no/nvrtc.so", 1);
    FAILS(SN_UNSUPPORTED, "SENNET_NVRTC", sn_library_compile(device, "", NULL, &library));
    unsetenv("SENNET_NVRTC");
    OK(sn_release(compile("", NULL)));
    FAILS(SN_INVALID_ARGUMENT, "a%s.cu(2): error",
          sn_library_compile(device, "\nnonsense", OPTIONS(sn_compile_options, .name = "a%s.cu"), &library));
    FAILS(SN_INVALID_ARGUMENT, "--what",
          sn_library_compile(
              device, "", OPTIONS(sn_compile_options, .flag_count = 1, .flags = (const char *[]){"--what"}), &library));
    library = compile("extern \"C\" __global__ void one(unsigned *p) { *p = 1; }",
                      OPTIONS(sn_compile_options, .flag_count = 1, .flags = (const char *[]){"-arch=compute_75"}));
    SN_SCOPED sn_kernel from_ptx = kernel_of(library, "one");
    SN_SCOPED sn_buffer counter = new_counter();
    OK(sn_launch(from_ptx, SHAPE(.grid = {1}, .block = {1}), stream, SN_ARGS(counter)));
    EQUAL(read_counter(counter, stream), 1);
    OK(sn_release(library));
}

TEST(launch_shape_covers_every_element) {
    sn_launch_config config = {.struct_size = sizeof config};
    for (size_t count = 1; count < 100000; count = 7 * count + 1) {
        OK(sn_launch_shape(kernel_named("scale"), count, &config));
        size_t threads = (size_t)config.grid[0] * config.block[0];
        CHECK(threads >= count && threads - count < config.block[0]);
    }
    FAILS(SN_OUT_OF_RANGE, "0 elements", sn_launch_shape(kernel_named("scale"), 0, &config));
    FAILS(SN_OUT_OF_RANGE, "blocks", sn_launch_shape(kernel_named("scale"), SIZE_MAX, &config));
}

TEST(kernel_can_be_given_large_shared_memory) {
    SN_SCOPED sn_library library =
        compile("extern \"C\" __global__ void last(unsigned *out, unsigned n) {\n"
                "    extern __shared__ unsigned words[]; __shared__ volatile unsigned fixed[8];\n"
                "    fixed[n % 8] = words[n - 1] = n; __syncthreads(); *out = words[n - 1] + fixed[0]; }",
                NULL);
    SN_SCOPED sn_kernel last = kernel_of(library, "last");
    SN_SCOPED sn_buffer out = new_counter();
    int value, small, large, threads, blocks;
    OK(sn_kernel_attribute(last, SN_KERNEL_STATIC_SHARED, &value));
    EQUAL(value, 32);
    FAILS(SN_INVALID_ARGUMENT, "attribute 999", sn_kernel_attribute(last, 999, &value));
    sn_launch_config *config = SHAPE(.grid = {1}, .block = {1}, .shared_bytes = 60 * KiB);
    FAILS(SN_INVALID_ARGUMENT, "SN_KERNEL_MAX_DYNAMIC_SHARED", sn_launch(last, config, stream, SN_ARGS(out, 15360)));
    FAILS(SN_INVALID_ARGUMENT, "not to 1048576", sn_kernel_set_attribute(last, SN_KERNEL_MAX_DYNAMIC_SHARED, MiB));
    OK(sn_kernel_set_attribute(last, SN_KERNEL_MAX_DYNAMIC_SHARED, 60 * KiB));
    OK(sn_launch(last, config, stream, SN_ARGS(out, 15360)));
    EQUAL(read_counter(out, stream), 2 * 15360);
    OK(sn_kernel_occupancy(last, 64, 0, &small));
    OK(sn_kernel_occupancy(last, 64, 60 * KiB, &large));
    OK(sn_kernel_suggest(last, 0, &threads, &blocks));
    CHECK(large >= 1 && small > large && threads % 32 == 0 && threads > 0 && blocks > 0);
    void *function, *native;
    OK(sn_kernel_native(last, &function) | sn_library_native(library, &native));
    CHECK(driver.cuFuncGetAttribute(&value, SN_KERNEL_MAX_DYNAMIC_SHARED, function) == CUDA_SUCCESS &&
          value == 60 * KiB);
    EQUAL(driver.cuLibraryGetKernel(&(CUkernel){0}, native, "last"), CUDA_SUCCESS);
}

TEST(launches_can_be_cooperative_clustered_and_urgent) {
    SN_SCOPED sn_library library = compile(
        "extern \"C\" __global__ void look(unsigned *out) { unsigned workspace[2], cluster = 1;\n"
        "    asm(\"mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;\" : \"=r\"(workspace[0]), \"=r\"(workspace[1]));\n"
        "#if __CUDA_ARCH__ >= 900\n    asm(\"mov.u32 %0, %%cluster_nctarank;\" : \"=r\"(cluster));\n#endif\n"
        "    *out = 10 * cluster + ((workspace[0] | workspace[1]) != 0); }",
        NULL); /* A cooperative grid has a workspace. */
    SN_SCOPED sn_kernel look = kernel_of(library, "look");
    SN_SCOPED sn_buffer out = new_counter();
    sn_device_info properties = {.struct_size = sizeof properties};
    OK(sn_device_describe(device, &properties));
    OK(sn_launch(look, SHAPE(.grid = {4}, .block = {1}, .priority = -1), stream, SN_ARGS(out)));
    EQUAL(read_counter(out, stream), 10);
    OK(sn_launch(look, SHAPE(.grid = {4}, .block = {1}, .cooperative = true), stream, SN_ARGS(out)));
    EQUAL(read_counter(out, stream), 11);
    FAILS(SN_LIMIT, "at once",
          sn_launch(look, SHAPE(.grid = {1000000}, .block = {1}, .cooperative = true), stream, SN_ARGS(out)));
    if (properties.cluster_launch) {
        OK(sn_launch(look, SHAPE(.grid = {4}, .block = {1}, .cluster = {2}), stream, SN_ARGS(out)));
        EQUAL(read_counter(out, stream) / 10, 2);
        FAILS(SN_INVALID_ARGUMENT, "cluster",
              sn_launch(look, SHAPE(.grid = {4}, .block = {1}, .cluster = {3}), stream, SN_ARGS(out)));
    }
}

TEST(graph_branches_and_loops_on_the_device) {
    need_gpu("only a GPU has conditional nodes");
    SN_SCOPED sn_library library =
        compile("extern \"C\" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);\n"
                "extern \"C\" __global__ void count(unsigned *n, unsigned long long go) { cudaGraphSetConditional(go, "
                "++*n % 10 != 0); }",
                NULL);
    SN_SCOPED sn_kernel count = kernel_of(library, "count");
    for (sn_branch branch = SN_BRANCH_IF; branch <= SN_BRANCH_SWITCH; branch++) {
        SN_SCOPED sn_graph graph = {0};
        SN_SCOPED sn_executable executable = {0};
        sn_graph bodies[3];
        sn_buffer counter = new_counter(), held = slice_of(counter, 0, 4);
        size_t body_count = driver.version < 12080 ? 1 : (size_t[]){2, 1, 3}[branch];
        uint64_t condition;
        sn_node node, inner;
        if (branch == SN_BRANCH_SWITCH && body_count == 1)
            break;
        OK(sn_graph_create(device, &graph));
        OK(sn_graph_condition(graph, branch == SN_BRANCH_SWITCH ? 2 : 1, &condition));
        OK(sn_graph_branch(graph, NULL, 0, branch, condition, bodies, body_count, &node));
        for (size_t i = 0; i < body_count; i++) {
            sn_node_spec fill = {sizeof fill, SN_NODE_FILL, .to = held, .byte = 1 + i};
            sn_node_spec loop = {sizeof loop, .kernel = count, SHAPE(.grid = {1}, .block = {1}),
                                 SN_ARGS(held, condition)};
            OK(sn_graph_add(bodies[i], branch == SN_BRANCH_WHILE ? &loop : &fill, &inner));
            FAILS(SN_INVALID_ARGUMENT, "body", sn_graph_instantiate(bodies[i], &executable));
            OK(sn_release(bodies[i]));
        }
        FAILS(SN_INVALID_ARGUMENT, "body",
              sn_graph_add(graph, OPTIONS(sn_node_spec, .kind = SN_NODE_EMPTY, .after = &inner, .after_count = 1),
                           &node));
        OK(sn_release(held));
        OK(sn_graph_instantiate(graph, &executable));
        OK(sn_executable_launch(executable, stream));
        OK(sn_executable_launch(executable, stream));
        EQUAL(read_counter(counter, stream), ((unsigned[]){0x01010101, 20, 0x03030303})[branch]);
        OK(sn_release(counter));
    }
}
