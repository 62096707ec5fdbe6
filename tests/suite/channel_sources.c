/* Receiving from several channels at once. */
#include "frames.h"

enum { SOURCES = 3 };
static sn_producer producers[SOURCES];
static sn_consumer consumers[SOURCES];
static const char *const names[SOURCES] = {"left", "middle", "right"};

static void open_sources(const sn_consumer_options *options) {
    for (size_t i = 0; i < SOURCES; i++) {
        OK(sn_producer_create(device, names[i], FRAME_SIZE, NULL, &producers[i]));
        OK(sn_consumer_open(names[i], options, PATIENCE, &consumers[i]));
    }
}

static void close_sources(void) {
    for (size_t i = 0; i < SOURCES; i++) {
        sn_release(producers[i]); /* A test may have done so. */
        sn_release(consumers[i]);
    }
}

static sn_buffer expect_from(size_t wanted, sn_status status, const char *text, int timeout_ms) {
    size_t source;
    sn_buffer frame;
    sn_frame_info info = {.struct_size = sizeof info};
    FAILS(status, text, sn_consumer_receive_any(consumers, SOURCES, timeout_ms, &source, &frame, &info));
    EQUAL(source, wanted);
    CHECK(status == SN_OK ? has_pattern(frame, (unsigned)info.sequence) : frame.id == 0);
    return frame;
}

static void expect_frame_from(size_t wanted) {
    OK(sn_release(expect_from(wanted, SN_OK, "", PATIENCE)));
}

TEST(sources_take_turns_and_a_quiet_one_is_served_first) {
    open_sources(NULL);
    expect_from(SOURCES, SN_TIMEOUT, "any of 3", 10);
    publish(producers[0], 6);
    publish(producers[2], 3);
    for (size_t i = 0; i < 4; i++)
        expect_frame_from(i % 2 * 2);
    publish(producers[1], 1);
    expect_frame_from(1);
    expect_frame_from(0);
    expect_frame_from(2);
    close_sources();
}

TEST(each_sources_end_is_reported_once_and_stops_no_other) {
    open_sources(NULL);
    OK(sn_producer_fail(producers[1], "the cable is loose"));
    expect_from(1, SN_PEER_GONE, "the cable is loose", PATIENCE);
    publish(producers[0], 1);
    OK(sn_release(producers[0]));
    expect_frame_from(0);
    expect_from(0, SN_CLOSED, "left", PATIENCE);
    expect_from(SOURCES, SN_TIMEOUT, "any of 1", 0);
    OK(sn_consumer_interrupt(consumers[0]));
    expect_from(0, SN_INTERRUPTED, "", PATIENCE);
    OK(sn_release(consumers[2]));
    expect_from(SOURCES, SN_BAD_HANDLE, "", 0);
    consumers[2] = (sn_consumer){0};
    expect_from(SOURCES, SN_NOT_FOUND, "no consumer is left", PATIENCE);
    FAILS(SN_LIMIT, "256",
          sn_consumer_receive_any(consumers, SN_MAX_SOURCES + 1, 0, &(size_t){0}, &(sn_buffer){0}, NULL));
    close_sources();
}

TEST(a_source_that_reconnects_comes_back) {
    open_sources(OPTIONS(sn_consumer_options, .reconnect = true));
    for (size_t i = 0; i < SOURCES; i++)
        EVENTUALLY((expect_from(SOURCES, SN_TIMEOUT, "", 5), stats_of(producers[i]).consumer_count == 1));
    publish(producers[1], 1);
    expect_frame_from(1);
    OK(sn_release(producers[1]));
    expect_from(1, SN_CLOSED, "middle", PATIENCE);
    OK(sn_producer_create(device, names[1], FRAME_SIZE, OPTIONS(sn_producer_options, .keep_last = true),
                          &producers[1]));
    publish(producers[1], 1);
    expect_frame_from(1);
    close_sources();
}

TEST(a_source_that_holds_all_it_may_is_passed_over) {
    open_sources(OPTIONS(sn_consumer_options, .max_held = 1));
    sn_buffer held[SOURCES];
    for (size_t i = 0; i < SOURCES; i++) {
        expect_from(SOURCES, SN_TIMEOUT, "", 5);
        publish(producers[i], 2);
        held[i] = expect_from(i, SN_OK, "", PATIENCE);
    }
    expect_from(SOURCES, SN_LIMIT, "max_held", PATIENCE);
    for (size_t i = SOURCES; i-- > 0;) {
        OK(sn_release(held[i]));
        expect_frame_from(i);
    }
    close_sources();
}

enum news { FRAME, INTERRUPT };

static void *bring_news(void *news) {
    usleep(20000); /* If the other thread is not yet asleep, the test only shows less. */
    if (*(enum news *)news == FRAME)
        publish(producers[2], 1);
    else
        OK(sn_consumer_interrupt(consumers[2]));
    return NULL;
}

static void *wait_alone(void *unused) {
    FAILS(SN_INTERRUPTED, "", sn_consumer_receive(consumers[0], PATIENCE, &(sn_buffer){0}, NULL));
    return NULL;
}

TEST(a_sleeping_wait_on_sources_hears_of_frames_and_interrupts) {
    open_sources(NULL);
    for (int round = 0; round < 2; round++) { /* In the second, another thread waits on one of the consumers. */
        pthread_t other = round ? start_thread(wait_alone, NULL) : pthread_self();
        for (enum news news = FRAME; news <= INTERRUPT; news++) {
            pthread_t thread = start_thread(bring_news, &news);
            int64_t began = now();
            OK(sn_release(expect_from(2, news == FRAME ? SN_OK : SN_INTERRUPTED, "", PATIENCE)));
            CHECK(now() - began < PATIENCE * MILLISECOND);
            join_thread(thread);
        }
        if (round) {
            OK(sn_consumer_interrupt(consumers[0]));
            join_thread(other);
        }
    }
    close_sources();
}
