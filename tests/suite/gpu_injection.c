/* Fails each driver call that only a GPU has, and each allocation around them. injection.c does so for the rest. */
#include "stand_ins.h"

static atomic_int owned;

static void count_destroyed(void *unused) {
    owned--;
}

/* The count of user objects shows whether a failure has left the graph held. */
static sn_status build_by_node(void) {
    SN_SCOPED sn_graph graph = {0}, body = {0};
    SN_SCOPED sn_buffer scratch = {0};
    SN_SCOPED sn_executable executable = {0};
    sn_node allocated, filled, last;
    uint64_t condition;
    TRY(sn_graph_create(device, &graph));
    TRY(sn_graph_own(graph, count_destroyed, NULL));
    owned++;
    TRY(sn_graph_allocate(graph, NULL, 0, KiB, &scratch, &allocated));
    sn_node_spec spec = {sizeof spec,
                         SN_NODE_KERNEL,
                         &allocated,
                         1,
                         kernel_named("count_threads"),
                         OPTIONS(sn_launch_config, .grid = {1}, .block = {1}, .priority = -1),
                         SN_ARGS(scratch)};
    TRY(sn_graph_add(graph, &spec, &filled));
    TRY(sn_graph_add(
        graph, OPTIONS(sn_node_spec, .kind = SN_NODE_FREE, .after = &filled, .after_count = 1, .to = scratch), &last));
    TRY(sn_graph_instantiate(graph, &executable));
    spec.config = OPTIONS(sn_launch_config, .grid = {2}, .block = {1});
    TRY(sn_executable_update_node(executable, filled, &spec));
    TRY(sn_executable_enable_node(executable, filled, true));
    TRY(sn_executable_launch(executable, stream));
    char path[256];
    snprintf(path, sizeof path, "%s/graph.dot", folder);
    TRY(sn_graph_write_dot(graph, path));
    TRY(sn_graph_condition(graph, 0, &condition));
    return sn_graph_branch(graph, &last, 1, SN_BRANCH_IF, condition, &body, 1, &last);
}

static sn_status use_what_only_a_gpu_has(void) {
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0}, borrowed = {0};
    void *function;
    SN_SCOPED sn_buffer global = {0}, managed = {0};
    sn_device_info properties = {.struct_size = sizeof properties};
    size_t size;
    int number;
    TRY(build_by_node());
    TRY(sn_device_describe(device, &properties));
    TRY(sn_device_find_pci(properties.pci_address, &(sn_device){0}));
    TRY(sn_device_limit(device, SN_LIMIT_STACK, &size));
    TRY(sn_device_set_limit(device, SN_LIMIT_STACK, size));
    TRY(sn_device_set_scheduling(device, SN_SCHEDULE_AUTO));
    TRY(sn_profiler_start(device));
    TRY(sn_profiler_stop(device));
    TRY(sn_buffer_create(device, SN_MEMORY_MANAGED, KiB, &managed));
    TRY(sn_buffer_advise(managed, SN_ADVISE_READ_MOSTLY, device));
    TRY(sn_buffer_attach(managed, SN_ATTACH_GLOBAL, stream));
    TRY(sn_buffer_prefetch(managed, device, stream));
    TRY(sn_library_compile(device, "__device__ int n; extern \"C\" __global__ void add() { n++; }", NULL, &library));
    TRY(sn_library_kernel_names(library, &(const char *){NULL}, 1, &size));
    TRY(sn_library_global(library, "n", &global));
    TRY(sn_library_kernel(library, "add", &kernel));
    TRY(sn_kernel_native(kernel, &function));
    TRY(sn_kernel_borrow(device, SN_NATIVE_FUNCTION, function, &borrowed));
    TRY(sn_kernel_attribute(kernel, SN_KERNEL_REGISTERS, &number));
    TRY(sn_kernel_set_attribute(kernel, SN_KERNEL_SHARED_CARVEOUT, 50));
    TRY(sn_kernel_occupancy(kernel, 32, 0, &number));
    return sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {1}, .block = {1}, .priority = -1), stream, SN_ARGS());
}

static CUresult out_of_memory(void) {
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* It takes its calls from the driver's list, so it fails until a new one is in the scenario, or has a stand-in. */
TEST(failures_in_what_only_a_gpu_has_leak_nothing) {
    static const struct entry {
        const char *need, *name;
        size_t offset;
    } entries[] = {
#define CALL(need, name, version, ...) {#need, #name, offsetof(struct driver, name)},
#include "driver/calls.h"
    };
    need_gpu("the software device lacks these calls");
    for (const struct entry *entry = entries; entry < entries + COUNT_OF(entries); entry++) {
        bool only_cleans_up = strstr("cuGraphDestroyNode cuDeviceGraphMemTrim", entry->name);
        if (strcmp(entry->need, "HARDWARE") != 0 || only_cleans_up || has_stand_in(entry->name))
            continue;
        CUresult (*real)(void), (*failing)(void) = out_of_memory;
        memcpy(&real, (char *)&driver + entry->offset, sizeof real);
        memcpy((char *)&driver + entry->offset, &failing, sizeof failing);
        FAILS(SN_OUT_OF_MEMORY, entry->name, use_what_only_a_gpu_has());
        memcpy((char *)&driver + entry->offset, &real, sizeof real);
    }
    for (unsigned nth = 1, left = 0; left == 0; nth++) {
        fail_allocation(nth);
        sn_status status = use_what_only_a_gpu_has();
        left = fail_allocation(0);
        EQUAL(status, left ? SN_OK : SN_OUT_OF_MEMORY);
    }
    EVENTUALLY(owned == 0);
}
