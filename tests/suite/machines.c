/* Machines and driver versions other than the usual ones, as the software device imitates them. */
#include <sys/stat.h>

#include "frames.h"
#include "routes.h"

static void use_machine(const char *name) {
    CHECK(setenv("SENNET_SOFT_MACHINE", name, 1) == 0);
    use_device();
}

static sn_device_info describe_device(void) {
    sn_device_info info = {.struct_size = sizeof info};
    OK(sn_device_describe(device, &info));
    return info;
}

static void expect_channel_to_work(void) {
    SN_SCOPED sn_producer producer = PRODUCER();
    SN_SCOPED sn_consumer consumer = CONSUMER();
    publish(producer, 2);
    expect_frames(consumer, 1, 2);
}

static void expect_route_to_work(enum route route) {
    struct peer importer = start_importer();
    sn_buffer buffer = new_shareable(route, MiB);
    write_pattern(buffer, 1, stream);
    sn_parcel parcel = parcel_with(1, buffer);
    OK(sn_release(buffer));
    EQUAL(import_in(importer, parcel), MiB);
    OK(sn_release(parcel));
    release_in(importer);
    dismiss(importer);
}

SOFT_TEST(unknown_machine_is_refused) {
    CHECK(setenv("SENNET_SOFT_MACHINE", "toaster", 1) == 0);
    FAILS(SN_NO_DRIVER, "SENNET_SOFT_", sn_device_get(0, &device));
}

SOFT_TEST(gpu_without_pools_has_every_kind_of_memory) {
    use_machine("vgpu");
    CHECK(!describe_device().memory_pools);
    size_t free_at_first = free_memory();
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer buffer = new_buffer(kind, MiB);
        EQUAL(describe(buffer).kind, kind);
        CHECK(kind != SN_MEMORY_DEVICE || free_memory() == free_at_first - MiB);
        write_pattern(buffer, kind, stream);
        CHECK(has_pattern(buffer, kind));
    }
    expect_channel_to_work();
    expect_route_to_work(SHARED);
    expect_route_to_work(LEGACY);
}

SOFT_TEST(gpu_without_pools_refuses_only_pools) {
    use_machine("vgpu");
    const char *text = "no memory pools, as on some virtual GPUs; allocate with sn_buffer_create";
    sn_pool pool;
    FAILS(SN_UNSUPPORTED, text, sn_pool_create(device, NULL, &pool));
    FAILS(SN_UNSUPPORTED, text, sn_pool_default(device, &pool));
    FAILS(SN_UNSUPPORTED, text, sn_pool_current(device, &pool));
    FAILS(SN_UNSUPPORTED, text, sn_pool_import(device, STDERR_FILENO, &pool));
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    SN_SCOPED sn_parcel parcel = new_parcel();
    FAILS(SN_NOT_FOUND, "not from a pool", sn_buffer_pool(buffer, &pool));
    FAILS(SN_UNSUPPORTED, "SN_MEMORY_SHARED", sn_parcel_put_buffer(parcel, "private", buffer, NULL));
    OK(sn_device_trim(device));
}

SOFT_TEST(gpus_without_pools_can_be_peers) {
    CHECK(setenv("SENNET_SOFT_DEVICES", "0,1", 1) == 0);
    use_machine("vgpu");
    sn_device second;
    SN_SCOPED sn_stream there = {0};
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_device_get(1, &second));
    OK(sn_stream_create(second, NULL, &there));
    OK(sn_device_set_peer_access(second, device, true));
    OK(sn_buffer_fill(buffer, 9, there));
    OK(sn_stream_synchronize(there, PATIENCE));
    CHECK(is_filled_with(buffer, 9));
}

SOFT_TEST(wsl_exports_with_one_inode_stay_apart) {
    use_machine("wsl");
    struct stat files[2];
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        SN_SCOPED sn_physical physical = {0};
        int fd;
        OK(sn_physical_create(device, 2 * MiB, OPTIONS(sn_physical_options, .exportable = true), &physical));
        OK(sn_physical_export(physical, &fd));
        CHECK(fstat(fd, &files[i]) == 0 && close(fd) == 0 && (files[i].st_mode & S_IFMT) == 0);
    }
    EQUAL(files[0].st_ino, files[1].st_ino);

    struct peer importer = start_importer();
    sn_parcel parcel = new_parcel();
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer buffer = new_shareable(route, MiB);
        write_pattern(buffer, route, stream);
        put(parcel, route, buffer);
    }
    EQUAL(import_in(importer, parcel), ROUTE_COUNT * MiB);
    OK(sn_release(parcel));
    release_in(importer);
    dismiss(importer);
    expect_channel_to_work();
}

SOFT_TEST(jetson_tells_plain_memory_from_virtual_memory) {
    use_machine("jetson");
    CHECK(describe_device().integrated);
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer buffer = new_buffer(kind, KiB), wrapped = {0};
        sn_pointer_info info = {.struct_size = sizeof info};
        OK(sn_pointer_describe(address_of(buffer), &info));
        EQUAL(info.kind, kind);
        OK(sn_buffer_wrap(device, address_of(buffer), KiB, NULL, &wrapped));
        EQUAL(describe(wrapped).kind, kind);
    }
    SN_SCOPED sn_buffer plain = new_shareable(WRAPPED_LEGACY, KiB);
    SN_SCOPED sn_parcel parcel = new_parcel();
    FAILS(SN_UNSUPPORTED, "Jetson, so copy it to a buffer that is SN_MEMORY_SHARED",
          sn_parcel_put_buffer(parcel, "plain", plain, NULL));
    expect_route_to_work(WRAPPED_SHARED);
    expect_channel_to_work();
}

static sn_status load_ptx_for(int target) {
    char ptx[80];
    snprintf(ptx, sizeof ptx, ".version 8.0\n.target sm_%d\n.address_size 64\n", target);
    SN_SCOPED sn_library library = {0};
    return sn_library_load(device, ptx, strlen(ptx), &library);
}

SOFT_TEST(pascal_refuses_ptx_for_a_newer_gpu) {
    use_machine("pascal");
    EQUAL(describe_device().compute_major, 6);
    FAILS(SN_UNSUPPORTED, "needs compute capability 6.1, but device 0 has 6.0; build it with -arch=compute_60",
          load_ptx_for(61));
    OK(load_ptx_for(60));
    SN_SCOPED sn_library library = {0};
    OK(sn_library_load_file(device, KERNELS_PTX, &library));
    expect_channel_to_work();
}

SOFT_TEST(volta_refuses_ptx_for_a_newer_gpu) {
    use_machine("volta");
    FAILS(SN_UNSUPPORTED, "needs compute capability 7.5, but device 0 has 7.0", load_ptx_for(75));
    OK(load_ptx_for(70));
}

static sn_driver_function look_up(const char *name, int version) {
    sn_driver_function function;
    OK(sn_driver_lookup(name, version, &function));
    return function;
}
#define CALL_AT(version, name, ...) ((CUresult(*)(__VA_ARGS__))look_up(#name, version))

TEST(lookup_gives_the_signature_of_the_version_asked_for) {
    void *native;
    CUcontext context = NULL;
    CUgreenCtx green = to_pointer(1);
    CUdevice ordinal = -1;
    OK(sn_stream_native(stream, &native));
    EQUAL(CALL_AT(12000, cuStreamGetCtx, CUstream, CUcontext *)(native, &context), CUDA_SUCCESS);
    EQUAL(CALL_AT(12000, cuCtxGetDevice, CUdevice *)(&ordinal), CUDA_ERROR_INVALID_CONTEXT);
    if (driver.version >= 12050) {
        EQUAL(CALL_AT(12050, cuStreamGetCtx, CUstream, CUcontext *, CUgreenCtx *)(native, &context, &green),
              CUDA_SUCCESS);
        CHECK(context && !green);
    }
    if (driver.version >= 13000) {
        EQUAL(CALL_AT(13000, cuCtxGetDevice, CUdevice *, CUcontext)(&ordinal, context), CUDA_SUCCESS);
        EQUAL(ordinal, 0);
        EQUAL(CALL_AT(13000, cuCtxSynchronize, CUcontext)(context), CUDA_SUCCESS);
    }
}

SOFT_TEST(newer_signatures_read_their_own_arguments) {
    CHECK(setenv("SENNET_SOFT_DEVICES", "0,1", 1) == 0);
    use_device();
    CUcontext contexts[2];
    EQUAL(CALL_AT(12000, cuCtxCreate, CUcontext *, void *, int, unsigned, CUdevice)(&contexts[0], NULL, 0, 0, 1),
          CUDA_SUCCESS);
    EQUAL(CALL_AT(13000, cuCtxCreate, CUcontext *, void *, unsigned, CUdevice)(&contexts[1], NULL, 0, 1), CUDA_SUCCESS);
    for (size_t i = COUNT_OF(contexts); i-- > 0;) {
        CUdevice ordinal;
        CHECK(driver.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS && ordinal == 1);
        EQUAL(FOREIGN(cuCtxDestroy)(contexts[i]), CUDA_SUCCESS);
    }

    void *native;
    CUstreamCaptureStatus status;
    CUgraph captured = NULL;
    SN_SCOPED sn_graph graph = {0};
    OK(sn_stream_native(stream, &native));
    OK(sn_capture_begin(stream));
    EQUAL(CALL_AT(12000, cuStreamGetCaptureInfo, CUstream, CUstreamCaptureStatus *, uint64_t *, CUgraph *, void *,
                  size_t *)(native, &status, NULL, &captured, NULL, NULL),
          CUDA_SUCCESS);
    OK(sn_capture_end(stream, &graph));
    OK(sn_graph_native(graph, &native));
    CHECK(status == CU_STREAM_CAPTURE_STATUS_ACTIVE && captured == native);
}
