/* A producer and four consumers that check every byte, while they are killed, stopped and restarted at random. */
#include "torment.h"

static const struct play play = {"victim", .roles = 5, .spared_consumer = 1, .kills = 200, .lap = 2 * (uint64_t)SLOTS};

PEER(victim) {
    size_t role = await_role(play.roles);
    if (role > 0)
        watch_frames(role);
    for (sn_producer producer = PRODUCER(.slots = SLOTS);;)
        publish_seed(producer, random_below(UINT32_MAX));
}

LONE_TEST(torture) {
    run_torture(&play);
}

LONE_TEST(torture_notices_a_word_written_early) {
    run_sabotaged(&play, "producer");
    run_sabotaged(&play, "consumer");
}
