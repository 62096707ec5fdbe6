/* Loading a driver, describing devices, and leaving the rest of the process undisturbed. */
#include <dlfcn.h>
#include <sys/wait.h>

#include "harness.h"

COLD_PEER(report_load) {
    char report[600] = "";
    sn_status status = sn_device_get(0, &device);
    const char *name = "none";
    if (status == SN_OK)
        OK(sn_driver_name(&name));
    else
        EQUAL(sn_device_count(&(int){0}), status);
    snprintf(report, sizeof report, "%s %s %.500s", sn_status_name(status), name, sn_last_error());
    send_bytes(PARENT, report, sizeof report, -1);
}

static void expect_load(const char *choice, const char *fake, const char *start, const char *text) {
    char setting[1024], report[600];
    snprintf(setting, sizeof setting, "LD_LIBRARY_PATH=%s", fake ? FAKE_DRIVER_FOLDER : folder);
    CHECK(setenv("SENNET_DRIVER", choice, 1) == 0 && setenv("FAKE_DRIVER", fake ? fake : "", 1) == 0);
    struct peer peer = peer_start_with("report_load", setting);
    receive_bytes(peer.socket, report, sizeof report);
    peer_finish(peer);
    if (strstr(report, start) != report || !strstr(report, text))
        fail_test(__FILE__, __LINE__, "wanted \"%s\" with \"%s\", got: %s", start, text, report);
}

COLD_TEST(each_trouble_with_the_driver_is_named) {
    char path[256]; /* An empty file hides any real driver. */
    snprintf(path, sizeof path, "%s/libcuda.so.1", folder);
    FILE *empty = fopen(path, "w");
    CHECK(empty && fclose(empty) == 0);
    expect_load("cuda", NULL, "SN_NO_DRIVER", "SENNET_DRIVER=soft");
    expect_load("", NULL, "SN_NO_DRIVER", "libcuda.so.1");
    expect_load("cuda", "stub", "SN_NO_DRIVER", "the toolkit's stub");
    expect_load("cuda", "old", "SN_NO_DRIVER", "CUDA 11.8");
    expect_load("cuda", "no GPU", "SN_NO_DEVICE", "CUDA_VISIBLE_DEVICES");
    expect_load("cuda", "forked", "SN_FORKED", "exec or spawn");
    expect_load("gpu%s", NULL, "SN_INVALID_ARGUMENT", "\"gpu%s\"; set it to cuda, soft or auto");
    expect_load("auto", NULL, "SN_OK soft", "");
    expect_load("auto", "stub", "SN_OK soft", "");
    expect_load("auto", "no GPU", "SN_OK soft", "");
    expect_load("auto", "old", "SN_NO_DRIVER", "CUDA 11.8");
    expect_load("auto", "mismatch", "SN_NO_DRIVER", "kernel module");
    expect_load("auto", "forked", "SN_FORKED", "");
}

SOFT_TEST(missing_required_call_is_named) {
    setenv("SENNET_SOFT_HIDE", "cuEventRecord", 1);
    FAILS(SN_NO_DRIVER, "lacks cuEventRecord", sn_device_get(0, &device));
}

SOFT_TEST(missing_optional_call_fails_only_its_feature) {
    setenv("SENNET_SOFT_HIDE", "cuMemCreate,cuMemAllocManaged", 1);
    use_device();
    SN_SCOPED sn_buffer buffer = {0};
    FAILS(SN_UNSUPPORTED, "cuMemCreate", sn_buffer_create(device, SN_MEMORY_SHARED, 1, &buffer));
    FAILS(SN_UNSUPPORTED, "cuMemAllocManaged", sn_buffer_create(device, SN_MEMORY_MANAGED, 1, &buffer));
    buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    write_pattern(buffer, 1, stream);
    CHECK(has_pattern(buffer, 1));
}

SOFT_TEST(oldest_driver_still_works) {
    setenv("SENNET_SOFT_VERSION", "12000", 1);
    use_device();
    int version;
    OK(sn_driver_version(&version));
    EQUAL(version, 12000);
    SN_SCOPED sn_buffer pinned = new_buffer(SN_MEMORY_PINNED, KiB);
    write_pattern(pinned, 2, stream);
    CHECK(has_pattern(pinned, 2));
    FAILS(SN_UNSUPPORTED, "12.2", sn_pool_create(device, OPTIONS(sn_pool_options, .max_size = MiB), &(sn_pool){0}));
}

TEST(any_driver_call_can_be_looked_up) {
    int count = 0;
    sn_driver_function function;
    EQUAL(FOREIGN(cuDeviceGetCount)(&count), CUDA_SUCCESS);
    CHECK(count > 0);
    FAILS(SN_NOT_FOUND, "cuNoSuchCall", sn_driver_lookup("cuNoSuchCall", 12000, &function));
    FAILS(SN_UNSUPPORTED, "newer", sn_driver_lookup("cuInit", 99000, &function));
}

COLD_TEST(loading_the_library_starts_nothing) {
    size_t threads = count_entries("/proc/self/task"), descriptors = count_descriptors();
    CHECK(dlopen(SHARED_LIBRARY, RTLD_NOW));
    EQUAL(count_entries("/proc/self/task"), threads);
    EQUAL(count_descriptors(), descriptors);
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

static void expect_forked_child(void) {
    pid_t child = fork();
    if (child == 0) {
        FAILS(SN_FORKED, "exec or spawn", sn_device_get(0, &device));
        _exit(0);
    }
    peer_finish((struct peer){child, -1});
}

TEST(forked_child_is_told_so_and_the_parent_goes_on) {
    expect_forked_child();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    write_pattern(buffer, 3, stream);
    CHECK(has_pattern(buffer, 3));
}

COLD_TEST(fork_after_another_library_started_cuda_is_noticed) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *symbol = library ? dlsym(library, "cuInit") : NULL;
    CUresult (*init)(unsigned);
    memcpy(&init, &symbol, sizeof init);
    if (!init || init(0) != CUDA_SUCCESS) {
        use_device();
        CHECK(!on_gpu);
        skip_test("only a GPU's driver can be started by another library");
    }
    setenv("SENNET_DRIVER", "cuda", 1);
    expect_forked_child();
}

static CUcontext current_context(void) {
    CUcontext context;
    EQUAL(driver.cuCtxGetCurrent(&context), CUDA_SUCCESS);
    return context;
}

static void *use_everything(void *with_foreign_context) {
    CUcontext foreign = NULL;
    if (with_foreign_context)
        EQUAL(FOREIGN(cuCtxCreate)(&foreign, 0, 0), CUDA_SUCCESS);
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_stream own = new_stream();
        SN_SCOPED sn_buffer buffer = new_buffer(kind, KiB);
        SN_SCOPED sn_event event = {0};
        OK(sn_event_create(device, NULL, &event));
        OK(sn_buffer_fill(buffer, 0, own));
        write_pattern(buffer, kind, own);
        OK(sn_event_record(event, own));
        OK(sn_stream_wait_event(stream, event));
        CHECK(has_pattern(buffer, kind));
        CHECK(current_context() == foreign);
    }
    CHECK(current_context() == foreign);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    EQUAL(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    if (foreign)
        EQUAL(FOREIGN(cuCtxDestroy)(foreign), CUDA_SUCCESS);
    return NULL;
}

TEST(callers_context_is_left_as_it_was) {
    join_thread(start_thread(use_everything, NULL));
    join_thread(start_thread(use_everything, &device));
}

TEST(device_describes_itself) {
    sn_device_info info = {.struct_size = sizeof info};
    sn_device found;
    int count, warp;
    size_t free_bytes, total;
    OK(sn_device_describe(device, &info));
    CHECK(info.ordinal == 0 && info.name[0] && (info.compute_major >= 5) == on_gpu);
    OK(sn_device_find(info.uuid, &found));
    EQUAL(found.id, device.id);
    FAILS(SN_NO_DEVICE, "GPU-ab000000-0000-0000-0000-000000000000", sn_device_find((sn_uuid){{0xab}}, &found));
    OK(sn_device_count(&count));
    FAILS(SN_NO_DEVICE, "no device", sn_device_get(count, &found));
    FAILS(SN_NO_DEVICE, "no device -1", sn_device_get(-1, &found));
    OK(sn_device_attribute(device, CU_DEVICE_ATTRIBUTE_WARP_SIZE, &warp));
    EQUAL(warp, 32);
    FAILS(SN_INVALID_ARGUMENT, "attribute 99999", sn_device_attribute(device, 99999, &warp));
    OK(sn_device_memory(device, &free_bytes, &total));
    CHECK(free_bytes > 0 && free_bytes < total);
}

TEST(device_can_be_made_current_and_synchronized) {
    sn_device current;
    FAILS(SN_NOT_FOUND, "sn_device_make_current", sn_device_current(&current));
    OK(sn_device_make_current(device));
    OK(sn_device_current(&current));
    EQUAL(current.id, device.id);
    bool finished;
    delay_stream(stream, 20000);
    OK(sn_device_synchronize(device));
    OK(sn_stream_query(stream, &finished));
    CHECK(finished);
}

SOFT_TEST(things_on_different_devices_do_not_mix) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    use_device();
    sn_device second;
    SN_SCOPED sn_stream there = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB), shared = new_buffer(SN_MEMORY_SHARED, KiB);
    OK(sn_device_get(1, &second));
    OK(sn_stream_create(second, NULL, &there));
    OK(sn_event_create(device, NULL, &event));
    FAILS(SN_INVALID_ARGUMENT, "stream is on device 1", sn_event_record(event, there));
    FAILS(SN_INVALID_ARGUMENT, "stream is on device 1", sn_buffer_fill(buffer, 0, there));
    FAILS(SN_DENIED, "device, 1, may not write", sn_buffer_fill(shared, 0, there));
    FAILS(SN_INVALID_ARGUMENT, "kernel is on device 0",
          sn_launch(kernel_named("fault"), OPTIONS(sn_launch_config, .grid = {1}, .block = {1}), there, SN_ARGS(0)));
}

TEST(structs_may_be_longer_but_not_shorter) {
    struct {
        sn_stream_options known;
        uint32_t newer;
    } options = {{sizeof options}};
    SN_SCOPED sn_stream made = {0};
    OK(sn_stream_create(device, &options.known, &made));
    options.newer = 1;
    FAILS(SN_UNSUPPORTED, "newer sennet", sn_stream_create(device, &options.known, &(sn_stream){0}));
    FAILS(SN_INVALID_ARGUMENT, "sizeof(sn_stream_options)",
          sn_stream_create(device, &(sn_stream_options){0}, &(sn_stream){0}));
    struct {
        sn_device_info known;
        uint32_t newer;
    } info = {{sizeof info}, 7};
    OK(sn_device_describe(device, &info.known));
    CHECK(info.known.struct_size == sizeof info && info.newer == 0);
}

TEST(after_a_fault_only_releases_work) {
    sn_stream other = new_stream();
    sn_buffer buffers[SN_MEMORY_MANAGED + 1];
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++)
        OK(sn_buffer_fill(buffers[kind] = new_buffer(kind, KiB), 1, other));
    delay_stream(other, 20000); /* This kernel is still reading its flag when the fault comes. */
    fault_the_device(stream);
    FAILS(SN_DEVICE_FAULT, "restart", sn_stream_synchronize(stream, PATIENCE));
    FAILS(SN_DEVICE_FAULT, "", sn_stream_synchronize(other, SN_FOREVER));
    FAILS(SN_DEVICE_FAULT, "", sn_buffer_synchronize(buffers[0], PATIENCE));
    FAILS(SN_DEVICE_FAULT, "", sn_buffer_fill(buffers[0], 0, other));
    FAILS(SN_DEVICE_FAULT, "", sn_buffer_create(device, SN_MEMORY_DEVICE, 1, &(sn_buffer){0}));
    OK(sn_release(other));
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        OK(sn_release(buffers[i]));
    CHECK(strstr(sn_last_error(), "sn_buffer_create: ") == sn_last_error());
}

static CUresult lasting_error;

static CUresult give_lasting_error(CUevent event) {
    return lasting_error;
}

SOFT_TEST(every_lasting_error_ends_a_wait_as_a_fault) {
    use_device();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, 1);
    const CUresult lasting[] = {
        CUDA_ERROR_CONTAINED,       CUDA_ERROR_TENSOR_MEMORY_LEAK,   CUDA_ERROR_MPS_CLIENT_TERMINATED,
        CUDA_ERROR_EXTERNAL_DEVICE, CUDA_ERROR_CONTEXT_IS_DESTROYED, CUDA_ERROR_DEINITIALIZED,
        CUDA_ERROR_UNKNOWN};
    OK(sn_stream_native(stream, &(void *){NULL}));
    OK(sn_buffer_fill(buffer, 0, stream));
    reclaimer_flush();
    struct driver whole = driver;
    driver.cuEventQuery = give_lasting_error;
    for (size_t i = 0; i < COUNT_OF(lasting); i++) {
        lasting_error = lasting[i];
        FAILS(SN_DEVICE_FAULT, "restart", sn_buffer_synchronize(buffer, SN_FOREVER));
    }
    driver = whole;
}
