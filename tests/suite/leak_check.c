/* The harness's own leak check. What these tests rely on works the same on a GPU and on the software device. */
#include <sys/wait.h>

#include "routes.h"

/* The check must blame one of the driver calls in `makers` while the handle lives, and nothing once it is released. */
#define EXPECT_SEEN(makers, handle)         \
    do {                                    \
        const char *leak = find_leak();     \
        CHECK(leak &&strstr(makers, leak)); \
        OK(sn_release(handle));             \
        expect_no_leaks();                  \
    } while (0)

TEST(leak_check_names_the_call_that_made_a_live_object) {
    const char *const makers[] = {[SN_MEMORY_DEVICE] = "cuMemAllocFromPoolAsync",
                                  [SN_MEMORY_SHARED] = "cuMemAddressReserve cuMemCreate cuMemMap",
                                  [SN_MEMORY_LEGACY] = "cuMemAlloc",
                                  [SN_MEMORY_PINNED] = "cuMemAllocFromPoolAsync cuMemHostAlloc",
                                  [SN_MEMORY_MANAGED] = "cuMemAllocManaged"};
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        sn_buffer buffer = new_buffer(kind, KiB);
        CHECK(maker_of_live_object("cuEventCreate"));
        char wanted[128]; /* A buffer may have an event too. */
        snprintf(wanted, sizeof wanted, "cuEventCreate %s", makers[kind]);
        EXPECT_SEEN(wanted, buffer);
    }
    sn_stream made = new_stream();
    EXPECT_SEEN("cuStreamCreateWithPriority", made);
    sn_event event;
    OK(sn_event_create(device, NULL, &event));
    EXPECT_SEEN("cuEventCreate", event);
    sn_pool pool = new_shareable_pool();
    EXPECT_SEEN("cuMemPoolCreate", pool);
    sn_library library;
    OK(sn_library_load_file(device, kernels_path(), &library));
    EXPECT_SEEN("cuLibraryLoadData", library);
    sn_graph graph;
    OK(sn_capture_begin(stream));
    OK(sn_capture_end(stream, &graph));
    EXPECT_SEEN("cuStreamEndCapture", graph);
}

TEST(leak_check_tells_the_librarys_descriptors_from_the_drivers) {
    sn_listener listener;
    OK(sn_listener_create("listener", NULL, &listener));
    EXPECT_SEEN("a descriptor of the library", listener);

    bool was_on_gpu = on_gpu;
    int opened_by_driver = open("/dev/null", O_RDONLY | O_CLOEXEC);
    CHECK(on_gpu || find_leak());
    on_gpu = true;
    CHECK(!find_leak());
    on_gpu = was_on_gpu;
    close(opened_by_driver);
}

PEER(leaks_a_buffer) {
    new_buffer(SN_MEMORY_LEGACY, KiB);
    on_gpu = true;
}

TEST(leak_fails_the_test_that_made_it) {
    struct peer peer = peer_start(leaks_a_buffer);
    int status;
    CHECK(waitpid(peer.pid, &status, 0) == peer.pid && WIFEXITED(status));
    EQUAL(WEXITSTATUS(status), 1);
    close(peer.socket);
}
