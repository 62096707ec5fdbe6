/* What a channel tells about itself: its description, and who is holding its producer back. */
#include "frames.h"

#define DESCRIBED(...) OPTIONS(sn_producer_options, .description = OPTIONS(sn_description, __VA_ARGS__))

static char given[SN_MAX_DESCRIPTION_SIZE], got[SN_MAX_DESCRIPTION_SIZE];

static void expect_given(sn_description *description) {
    CHECK(description->size == sizeof given && description->bytes == got && memcmp(got, given, sizeof given) == 0);
    CHECK(strcmp(description->media_type, "application/json") == 0);
    CHECK(description->element == SN_F32 && description->rank == 2 && description->shape[1] == 64);
    memset(got, 0, sizeof got);
}

TEST(consumers_and_observers_read_the_description_before_any_frame) {
    uint64_t state = 1;
    for (size_t i = 0; i < sizeof given; i++)
        given[i] = (char)next_random(&state);
    sn_producer producer =
        new_producer(DESCRIBED(.size = sizeof given, .bytes = given, .media_type = "application/json",
                               .element = SN_F32, .rank = 2, .shape = {64, 64}));
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    sn_description description = {.struct_size = sizeof description};
    OK(sn_channel_description("frames", PATIENCE, &description, got, sizeof got));
    expect_given(&description);
    OK(sn_release(producer));
    OK(sn_consumer_description(consumer, &description, got, sizeof got));
    expect_given(&description);
    FAILS(SN_LIMIT, "has 65536 bytes", sn_consumer_description(consumer, &description, got, sizeof got - 1));
    OK(sn_consumer_description(consumer, &description, NULL, 0));
    CHECK(description.size == sizeof given && !description.bytes);
    FAILS(SN_NOT_FOUND, "no producer", sn_channel_description("frames", 0, &description, NULL, 0));
}

TEST(a_reconnecting_consumer_has_the_description_of_its_latest_producer) {
    SN_SCOPED sn_consumer consumer = CONSUMER(.reconnect = true);
    sn_description description = {.struct_size = sizeof description};
    FAILS(SN_NOT_FOUND, "yet to meet", sn_consumer_description(consumer, &description, NULL, 0));
    for (int has_one = 1; has_one >= 0; has_one--) {
        const sn_description *text = OPTIONS(sn_description, .media_type = "text/plain");
        sn_producer producer = PRODUCER(.keep_last = true, .description = has_one ? text : NULL);
        publish(producer, 1);
        expect_frames(consumer, 1, 1);
        OK(sn_consumer_description(consumer, &description, got, 0));
        CHECK(strcmp(description.media_type, has_one ? "text/plain" : "") == 0);
        OK(sn_release(producer));
        FAILS(SN_CLOSED, "", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
    }
}

TEST(a_bad_description_is_refused) {
#define CREATE(options) sn_producer_create(device, "frames", 1, options, &(sn_producer){0})
    FAILS(SN_LIMIT, "65536", CREATE(DESCRIBED(.size = sizeof given + 1, .bytes = given)));
    FAILS(SN_INVALID_ARGUMENT, "`bytes` is null", CREATE(DESCRIBED(.size = 1)));
    FAILS(SN_INVALID_ARGUMENT, "byte 4 of the media type", CREATE(DESCRIBED(.media_type = "text\033[2J")));
    FAILS(SN_INVALID_ARGUMENT, "not an sn_element", CREATE(DESCRIBED(.element = (sn_element)99)));
    FAILS(SN_LIMIT, "rank 9", CREATE(DESCRIBED(.rank = 9)));
    sn_description endless = {.struct_size = sizeof endless};
    memset(endless.media_type, 'x', sizeof endless.media_type);
    FAILS(SN_LIMIT, "does not end", CREATE(OPTIONS(sn_producer_options, .description = &endless)));
}

static sn_channel_stats observed(void) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    OK(sn_channel_observe("frames", PATIENCE, &stats));
    return stats;
}

TEST(the_statistics_name_who_keeps_the_ring_full) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 4, .queue = true);
    SN_SCOPED sn_consumer slow = new_consumer(NULL), quick = new_consumer(NULL), worker = CONSUMER(.worker = true);
    publish(producer, 3);
    CHECK(!observed().full && !observed().details[0].blocking);
    publish(producer, 1);
    expect_frames(quick, 1, 3);
    expect_frames(worker, 1, 2);
    sn_channel_stats stats = observed();
    CHECK(stats.full && stats.details[0].blocking && !stats.details[1].blocking && !stats.details[2].blocking);
    CHECK(stats.waiting == 2 && stats.consumers[2].lag == 2 && stats.device_bytes >= 4 * FRAME_SIZE);
    expect_frames(slow, 1, 4);
    publish(producer, 2);
    EVENTUALLY(observed().details[2].blocking && !observed().details[0].blocking && !observed().details[1].blocking);
}

TEST(the_statistics_give_the_age_of_frames_on_receipt) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    sn_buffer frame = loan(producer);
    write_pattern(frame, 1, stream);
    int64_t began = now();
    OK(sn_producer_publish(producer, frame, OPTIONS(sn_frame_info, .time_ns = began - SECOND)));
    expect_frames(consumer, 1, 1);
    sn_consumer_details details = observed().details[0];
    CHECK(details.received == 1 && details.age_ns >= SECOND && details.age_ns <= SECOND + now() - began);
}
