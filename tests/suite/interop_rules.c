/* The checks and lifetimes of Vulkan's and OpenGL's objects, on stand-ins. tests/interop uses the real libraries. */
#include <sys/eventfd.h>

#include "stand_ins.h"

/* If sennet left its copy of the descriptor open, the leak check would find it. */
SOFT_TEST(imported_descriptor_stays_the_callers) {
    use_device();
    use_stand_ins();
    CLOSED int fd = FD_OPEN(open("/dev/null", O_RDONLY));
    for (int refused = 0; refused < 2; refused++) {
        SN_SCOPED sn_buffer buffer = {0};
        SN_SCOPED sn_array array = {0};
        SN_SCOPED sn_semaphore semaphore = {0};
        sn_status wanted = refused ? SN_INVALID_ARGUMENT : SN_OK;
        const char *text = refused ? "not what Vulkan exports" : "";
        stand_in.refuses_imports = refused;
        FAILS(wanted, text, sn_external_import_buffer(device, fd, KiB, NULL, &buffer));
        FAILS(wanted, text, sn_external_import_array(device, fd, KiB, FORMAT(.width = 8), NULL, &array));
        FAILS(wanted, text, sn_external_import_semaphore(device, fd, SN_SEMAPHORE_BINARY, &semaphore));
        CHECK(fcntl(fd, F_GETFD) == 0);
    }
    CLOSED int other = FD_OPEN(open("/dev/zero", O_RDONLY));
    stand_in.reuses_refused = other;
    FAILS(SN_INVALID_ARGUMENT, "not what Vulkan", sn_external_import_buffer(device, fd, KiB, NULL, &(sn_buffer){0}));
    EQUAL(close(stand_in.reused), 0);
    FAILS(SN_INVALID_ARGUMENT, "not open", sn_external_import_buffer(device, -1, KiB, NULL, &(sn_buffer){0}));
}

/* Every eventfd has the same inode, as does every descriptor that WSL 2's driver exports. */
SOFT_TEST(refused_import_closes_no_other_file_with_its_inode) {
    use_device();
    use_stand_ins();
    CLOSED int fd = FD_OPEN(eventfd(0, 0));
    CLOSED int other = FD_OPEN(eventfd(0, 0));
    stand_in.refuses_imports = true;
    FAILS(SN_INVALID_ARGUMENT, "not what Vulkan", sn_external_import_buffer(device, fd, KiB, NULL, &(sn_buffer){0}));
    stand_in.reuses_refused = other;
    FAILS(SN_INVALID_ARGUMENT, "not what Vulkan", sn_external_import_buffer(device, fd, KiB, NULL, &(sn_buffer){0}));
    EQUAL(close(stand_in.reused), 0);
    EQUAL(fcntl(fd, F_GETSIG), 0);
}

SOFT_TEST(imported_memory_has_bounds_and_may_be_read_only) {
    use_device();
    use_stand_ins();
    const sn_external_options *options = OPTIONS(sn_external_options, .offset = 256, .read_only = true);
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_array array = {0};
    SN_SCOPED sn_parcel parcel = {0};
    const sn_format *format = FORMAT(.width = 16, .height = 16, .levels = 2);
    FAILS(SN_OUT_OF_RANGE, "allocation", sn_external_import_buffer(device, STDERR_FILENO, 256, options, &buffer));
    FAILS(SN_OUT_OF_RANGE, "320 bytes", sn_external_import_array(device, STDERR_FILENO, 575, format, options, &array));
    OK(sn_external_import_buffer(device, STDERR_FILENO, KiB, options, &buffer));
    OK(sn_external_import_array(device, STDERR_FILENO, 576, format, options, &array));
    EQUAL(size_of(buffer), 768);
    SN_SCOPED sn_buffer part = {0};
    FAILS(SN_OUT_OF_RANGE, "allocation",
          sn_external_import_buffer(device, STDERR_FILENO, KiB,
                                    OPTIONS(sn_external_options, .offset = 1, .length = KiB), &part));
    OK(sn_external_import_buffer(device, STDERR_FILENO, KiB, OPTIONS(sn_external_options, .offset = 256, .length = 10),
                                 &part));
    EQUAL(size_of(part), 10);
    FAILS(SN_DENIED, "read-only", sn_buffer_fill(buffer, 0, stream));
    FAILS(SN_DENIED, "read-only", sn_array_copy_from_buffer(array, WHOLE_LEVEL, buffer, PACKED, stream));
    FAILS(SN_DENIED, "read-only", sn_surface_create(array, 0, &(sn_surface){0}));
    OK(sn_parcel_create(&parcel));
    FAILS(SN_UNSUPPORTED, "cannot be exported", sn_parcel_put_buffer(parcel, "theirs", buffer, NULL));
}

SOFT_TEST(semaphore_checks_values_and_outlives_its_work) {
    use_device();
    use_stand_ins();
    sn_semaphore binary, timeline;
    SN_SCOPED sn_graph graph = {0};
    FAILS(SN_INVALID_ARGUMENT, "kind",
          sn_external_import_semaphore(device, STDERR_FILENO, (sn_semaphore_kind)2, &binary));
    OK(sn_external_import_semaphore(device, STDERR_FILENO, SN_SEMAPHORE_BINARY, &binary));
    OK(sn_external_import_semaphore(device, STDERR_FILENO, SN_SEMAPHORE_TIMELINE, &timeline));
    FAILS(SN_INVALID_ARGUMENT, "always 0", sn_stream_wait_semaphore(stream, binary, 1));
    FAILS(SN_INVALID_ARGUMENT, "raise", sn_semaphore_signal(timeline, 0, stream));
    OK(sn_capture_begin(stream));
    FAILS(SN_IN_USE, "captured", sn_semaphore_signal(timeline, 1, stream));
    OK(sn_capture_end(stream, &graph));
    struct gate gate = shut_gate(stream);
    OK(sn_semaphore_signal(binary, 0, stream) | sn_stream_wait_semaphore(stream, timeline, 1));
    OK(sn_release(binary) | sn_release(timeline));
    reclaimer_flush();
    EQUAL(stand_in.semaphores, 2);
    open_gate(gate);
}

SOFT_TEST(unmapping_follows_every_stream_and_ends_every_use) {
    use_device();
    use_stand_ins();
    sn_gl gl;
    SN_SCOPED sn_stream other = new_stream();
    SN_SCOPED sn_buffer buffer = {0}, again = {0};
    SN_SCOPED sn_texture texture = {0};
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    OK(sn_gl_register_buffer(device, 1, NULL, &gl));
    FAILS(SN_INVALID_ARGUMENT, "not mapped", sn_gl_unmap(gl, stream));
    FAILS(SN_INVALID_ARGUMENT, "sn_gl_map_buffer", sn_gl_map_image(gl, stream, &(sn_array){0}));
    struct gate gate = shut_gate(stream);
    OK(sn_gl_map_buffer(gl, stream, &buffer));
    OK(sn_buffer_fill(buffer, 1, other));
    FAILS(SN_TIMEOUT, "busy", sn_stream_synchronize(other, 20));
    open_gate(gate);
    FAILS(SN_IN_USE, "unmap it", sn_gl_map_buffer(gl, stream, &again));
    FAILS(SN_IN_USE, "unmap it", sn_gl_unregister(gl, 0));
    SN_SCOPED sn_buffer slice = slice_of(buffer, 0, 1);
    OK(sn_texture_create_over(buffer, PACKED, FORMAT(.width = 1), NULL, &texture));
    OK(sn_capture_begin(stream));
    OK(sn_buffer_fill(buffer, 2, stream));
    FAILS(SN_IN_USE, "captured", sn_gl_unmap(gl, stream));
    OK(sn_capture_end(stream, &graph));
    OK(sn_graph_instantiate(graph, &executable));

    gate = shut_gate(other);
    OK(sn_gl_unmap(gl, stream));
    FAILS(SN_TIMEOUT, "running", sn_gl_unregister(gl, 20));
    open_gate(gate);
    OK(sn_gl_map_buffer(gl, stream, &again));
    CHECK(is_filled_with(again, 1));
    FAILS(SN_OUT_OF_RANGE, "back to OpenGL", sn_buffer_fill(slice, 0, stream));
    FAILS(SN_OUT_OF_RANGE, "back to OpenGL", sn_texture_native(texture, stream, &(uint64_t){0}));
    FAILS(SN_OUT_OF_RANGE, "back to OpenGL", sn_executable_launch(executable, stream));
    OK(sn_gl_unmap(gl, stream));
    stand_in.lacks_gl_context = true;
    FAILS(SN_INVALID_ARGUMENT, "OpenGL context", sn_gl_unregister(gl, PATIENCE));
    stand_in.lacks_gl_context = false;
    OK(sn_gl_unregister(gl, PATIENCE));
    FAILS(SN_BAD_HANDLE, "released", sn_release(gl));
}

static atomic_bool is_waiting;
static __typeof__(driver.cuEventQuery) real_query;
static _Thread_local bool is_the_waiter;

static CUresult note_query(CUevent event) {
    if (is_the_waiter)
        is_waiting = true;
    return real_query(event);
}

static void *unregister_patiently(void *gl) {
    is_the_waiter = true;
    FAILS(SN_IN_USE, "another thread mapped", sn_gl_unregister(*(sn_gl *)gl, SN_FOREVER));
    return NULL;
}

SOFT_TEST(gl_call_does_not_wait_behind_another_threads_unregister) {
    use_device();
    use_stand_ins();
    real_query = driver.cuEventQuery;
    driver.cuEventQuery = note_query;
    sn_gl gl;
    SN_SCOPED sn_buffer first = {0}, second = {0};
    OK(sn_gl_register_buffer(device, 1, NULL, &gl));
    struct gate gate = shut_gate(stream);
    OK(sn_gl_map_buffer(gl, stream, &first));
    OK(sn_gl_unmap(gl, stream));
    pthread_t waiter = start_thread(unregister_patiently, &gl);
    EVENTUALLY(is_waiting);
    FAILS(SN_TIMEOUT, "running", sn_gl_unregister(gl, 0));
    OK(sn_gl_map_buffer(gl, stream, &second));
    OK(sn_gl_unmap(gl, stream));
    open_gate(gate);
    join_thread(waiter);
    OK(sn_gl_unregister(gl, PATIENCE));
}

static void *release_and_register(void *gl) {
    OK(sn_release(*(sn_gl *)gl));
    reclaimer_flush();
    OK(sn_gl_register_buffer(device, 2, NULL, gl));
    OK(sn_gl_unregister(*(sn_gl *)gl, 0));
    return NULL;
}

SOFT_TEST(released_gl_object_waits_for_its_own_thread) {
    use_device();
    use_stand_ins();
    sn_gl gl;
    sn_array array;
    sn_format format = {sizeof format};
    FAILS(SN_UNSUPPORTED, "GL_TEXTURE_2D", sn_gl_register_image(device, 1, 0, NULL, &gl));
    FAILS(SN_INVALID_ARGUMENT, "0 is not", sn_gl_register_image(device, 0, GL_2D, NULL, &gl));
    OK(sn_gl_register_image(device, 1, GL_2D, OPTIONS(sn_gl_options, .read_only = true, .levels = 2), &gl));
    OK(sn_gl_map_image(gl, stream, &array));
    OK(sn_array_describe(array, &format));
    CHECK(memcmp(&format, &(sn_format){sizeof format, SN_F16, 4, 8, 8, 0, 2}, sizeof format) == 0);
    FAILS(SN_DENIED, "read-only", sn_surface_create(array, 0, &(sn_surface){0}));
    OK(sn_release(array));
    join_thread(start_thread(release_and_register, &gl));
    CHECK(stand_in.registrations == 1 && stand_in.mappings == 1);
    finish_gl_releases();
}
