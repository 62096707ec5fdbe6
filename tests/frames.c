#include "frames.h"

sn_producer new_producer(const sn_producer_options *options) {
    sn_producer producer;
    OK(sn_producer_create(device, "frames", FRAME_SIZE, options, &producer));
    return producer;
}

sn_consumer new_consumer(const sn_consumer_options *options) {
    sn_consumer consumer;
    OK(sn_consumer_open("frames", options, PATIENCE, &consumer));
    return consumer;
}

sn_channel_stats stats_of(sn_producer producer) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    OK(sn_producer_stats(producer, &stats));
    return stats;
}

sn_buffer loan(sn_producer producer) {
    sn_buffer frame;
    OK(sn_producer_loan(producer, PATIENCE, &frame));
    return frame;
}

void publish_on(sn_producer producer, sn_stream on) {
    sn_buffer frame = loan(producer);
    write_pattern(frame, (unsigned)stats_of(producer).published + 1, on);
    OK(sn_producer_publish(producer, frame, NULL));
}

void publish(sn_producer producer, int count) {
    while (count-- > 0)
        publish_on(producer, stream);
    OK(sn_stream_synchronize(stream, SN_FOREVER));
}

sn_buffer take(sn_consumer consumer, uint64_t sequence) {
    sn_buffer frame;
    sn_frame_info info = {.struct_size = sizeof info};
    OK(sn_consumer_receive(consumer, PATIENCE, &frame, &info));
    EQUAL(info.sequence, sequence);
    CHECK(has_pattern(frame, (unsigned)sequence));
    return frame;
}

void expect_frames(sn_consumer consumer, uint64_t first, uint64_t last) {
    while (first <= last)
        OK(sn_buffer_release(take(consumer, first++)));
}

void expect_no_frame(sn_consumer consumer) {
    FAILS(SN_TIMEOUT, "no frame", sn_consumer_receive(consumer, 10, &(sn_buffer){0}, NULL));
}

void expect_no_slot(sn_producer producer) {
    FAILS(SN_TIMEOUT, "came free", sn_producer_loan(producer, 10, &(sn_buffer){0}));
}

void *own_control(const char *side) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    char line[1024];
    do
        CHECK(fgets(line, sizeof line, maps));
    while (!strstr(line, " rw-s ") || !strstr(line, "memfd:sennet-") || !strstr(line, side));
    fclose(maps);
    return to_pointer(strtoull(line, NULL, 16));
}
