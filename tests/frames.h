/* The channel that most tests use. Its name is "frames", and each frame holds the pattern of its sequence number. */
#pragma once

#include "harness.h"

#define FRAME_SIZE (16 * KiB)

#define PRODUCER(...) new_producer(OPTIONS(sn_producer_options, __VA_ARGS__))
#define CONSUMER(...) new_consumer(OPTIONS(sn_consumer_options, __VA_ARGS__))
sn_producer new_producer(const sn_producer_options *options);
sn_consumer new_consumer(const sn_consumer_options *options);

sn_channel_stats stats_of(sn_producer producer);
sn_buffer loan(sn_producer producer);
void publish_on(sn_producer producer, sn_stream on);
/* Publishes `count` frames, and waits until their kernels have finished. */
void publish(sn_producer producer, int count);
/* Receives a frame, and checks its number and bytes. */
sn_buffer take(sn_consumer consumer, uint64_t sequence);
void expect_frames(sn_consumer consumer, uint64_t first, uint64_t last);
void expect_no_frame(sn_consumer consumer);
void expect_no_slot(sn_producer producer);

/* Finds the control block that this process's only consumer or producer writes. */
void *own_control(const char *side);
