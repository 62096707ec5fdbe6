#include "frames.h"
#include "pictures.h"

enum { MAX_MULTIPROCESSORS = 1024 };

static int size_of_partition(sn_partition partition) {
    sn_partition_info info = {sizeof info};
    OK(sn_partition_describe(partition, &info));
    EQUAL(info.device.id, device.id);
    return info.multiprocessors;
}

/* The partition is released on return, so only the stream keeps it alive. */
static sn_stream new_partition_stream(int *multiprocessors) {
    SN_SCOPED sn_partition partition = {0};
    sn_stream made;
    OK(sn_device_split(device, 8, &partition, 1, NULL));
    OK(sn_partition_create_stream(partition, NULL, &made));
    *multiprocessors = size_of_partition(partition);
    return made;
}

static void note_multiprocessors(sn_buffer seen, sn_stream on) {
    OK(sn_buffer_fill(seen, 0, on));
    OK(sn_launch(multiprocessor_kernel, OPTIONS(sn_launch_config, .grid = {2048}, .block = {1024}), on, SN_ARGS(seen)));
}

/* Also adds them to `tally`. */
static int count_multiprocessors(sn_buffer seen, sn_stream on, uint8_t *tally) {
    uint8_t flags[MAX_MULTIPROCESSORS];
    int count = 0;
    OK(sn_stream_synchronize(on, PATIENCE));
    OK(sn_buffer_download(flags, seen, sizeof flags, on));
    for (size_t i = 0; i < sizeof flags; i++) {
        count += flags[i];
        tally[i] += flags[i];
    }
    return count;
}

TEST(partition_runs_kernels_on_only_its_multiprocessors) {
    need_image_kernels();
    SN_SCOPED sn_buffer seen = new_buffer(SN_MEMORY_DEVICE, MAX_MULTIPROCESSORS);
    sn_partition parts[3];
    uint8_t tally[MAX_MULTIPROCESSORS] = {0};
    int all, sum = 0;
    OK(sn_device_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &all));
    FAILS(SN_LIMIT, "multiprocessors", sn_device_split(device, all / 2 + 1, parts, 2, NULL));
    OK(sn_device_split(device, 8, parts, 2, &parts[2]));
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        SN_SCOPED sn_stream on = {0};
        int size = size_of_partition(parts[i]);
        OK(sn_partition_create_stream(parts[i], NULL, &on));
        note_multiprocessors(seen, on);
        int count = count_multiprocessors(seen, on, tally);
        printf("partition %zu has %d of %d multiprocessors, and ran on %d\n", i, size, all, count);
        CHECK(i == 2 ? count > 0 && count <= size : count == 8 && size == 8);
        sum += size;
    }
    CHECK(sum <= all);
    for (size_t i = 0; i < sizeof tally; i++)
        CHECK(tally[i] <= 1);
    OK(sn_release(parts[0]) | sn_release(parts[1]) | sn_release(parts[2]));
    note_multiprocessors(seen, stream);
    EQUAL(count_multiprocessors(seen, stream, tally), all);
}

TEST(partition_stream_takes_events_releases_and_frames) {
    need_image_kernels();
    SN_SCOPED sn_stream on = new_partition_stream(&(int){0});
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 2);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_buffer result = new_buffer(SN_MEMORY_DEVICE, PICTURE_SIZE);
    sn_buffer source = new_buffer(SN_MEMORY_DEVICE, PICTURE_SIZE);
    OK(sn_event_create(device, NULL, &event));
    struct gate gate = shut_gate(on);
    write_pattern(source, 1, on);
    OK(sn_buffer_copy(result, source, on));
    OK(sn_release(source));
    OK(sn_event_record(event, on));
    OK(sn_stream_wait_event(stream, event));
    publish_on(producer, on);
    FAILS(SN_TIMEOUT, "busy", sn_stream_synchronize(stream, 20));
    expect_no_frame(consumer);
    open_gate(gate);
    OK(sn_buffer_synchronize(result, PATIENCE));
    EXPECT_PICTURE(pixels_in(result), 1);
    expect_frames(consumer, 1, 1);
}

TEST(partition_runs_the_graph_that_was_captured_on_it) {
    need_image_kernels();
    int size;
    sn_stream on = new_partition_stream(&size);
    SN_SCOPED sn_buffer seen = new_buffer(SN_MEMORY_DEVICE, MAX_MULTIPROCESSORS);
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    OK(sn_capture_begin(on));
    note_multiprocessors(seen, on);
    OK(sn_capture_end(on, &graph));
    OK(sn_release(on));
    reclaimer_flush();
    OK(sn_graph_instantiate(graph, &executable));
    OK(sn_executable_launch(executable, stream));
    EQUAL(count_multiprocessors(seen, stream, (uint8_t[MAX_MULTIPROCESSORS]){0}), size);
}

SOFT_TEST(split_is_checked_and_gives_the_rest) {
    use_device();
    use_stand_ins();
    sn_partition parts[3], rest;
    FAILS(SN_INVALID_ARGUMENT, "at least 1", sn_device_split(device, 0, parts, 1, NULL));
    FAILS(SN_INVALID_ARGUMENT, "1 to 128", sn_device_split(device, 8, parts, SIZE_MAX, NULL));
    FAILS(SN_LIMIT, "make 0 partitions", sn_device_split(device, 33, parts, 1, NULL));
    FAILS(SN_LIMIT, "make 2 partitions", sn_device_split(device, 9, parts, 3, &rest));
    OK(sn_device_split(device, 9, parts, 2, &rest));
    CHECK(size_of_partition(parts[1]) == 16 && rest.id == 0);
    OK(sn_device_split(device, 8, &parts[2], 1, &rest));
    EQUAL(size_of_partition(rest), 24);
    FAILS(SN_UNSUPPORTED, "blocking",
          sn_partition_create_stream(rest, OPTIONS(sn_stream_options, .blocking = true), &(sn_stream){0}));
    OK(sn_release(parts[0]) | sn_release(parts[1]) | sn_release(parts[2]) | sn_release(rest));
}

SOFT_TEST(streams_work_and_graphs_keep_their_partitions) {
    use_device();
    use_stand_ins();
    sn_stream busy = new_partition_stream(&(int){0}), captured = new_partition_stream(&(int){0});
    sn_graph graph;
    OK(sn_capture_begin(captured));
    OK(sn_capture_end(captured, &graph));
    struct gate gate = shut_gate(busy);
    OK(sn_release(busy) | sn_release(captured));
    reclaimer_flush();
    EQUAL(stand_in.partitions, 2);
    open_gate(gate);
    EVENTUALLY(stand_in.partitions == 1);
    OK(sn_release(graph));
}
