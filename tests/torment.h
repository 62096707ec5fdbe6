/* What the torture runs of a channel and of a work queue share: a producer and its consumers, each in a process of its
 * own, are killed, stopped and restarted at random.
 *
 * A leak dies with its process, so one is spared in each half of a run and measured: the producer, then a consumer. */
#pragma once

#include "channel/control.h"
#include "frames.h"

enum { MAX_ROLES = 6, SLOTS = 8, SCOREBOARD_SIZE = 128 * KiB }; /* Role 0 produces. */

/* Memory that all the processes share. */
extern struct scoreboard {
    unsigned wrong_words; /* counted by kernels */
    _Atomic unsigned wrong_steps;
    _Atomic uint64_t deaths; /* goes up before each kill and again after it, so it is odd during one */
    struct {
        _Atomic pid_t process; /* 0 from just before it is killed */
        _Atomic uint64_t frames, ends, free_memory, objects, spare_blocks;
    } roles[MAX_ROLES];
    _Alignas(64) char more[]; /* for the run's own use */
} * scoreboard;

struct play {
    const char *peer; /* the PEER that every process runs, which begins with await_role */
    size_t roles;
    size_t spared_consumer;
    uint64_t kills; /* on the software device, unless TORTURE_KILLS is set */
    uint64_t lap;   /* how many frames the producer must publish to show that a consumer is not missed */
    void (*before_kill)(size_t role); /* optional */
    void (*after_producer)(void);     /* optional: called once every consumer has heard of the producer's death */
    void (*before_verdict)(void);     /* optional: called once every process has gone */
};

/* In the test. */
void run_torture(const struct play *play);
/* Has one side, "producer", "consumer" or "worker", write its done values early. Waits until the run notices. */
void run_sabotaged(const struct play *play, const char *side);

/* In a peer. */
/* The roles from `first_worker` on are workers. */
size_t await_role(size_t first_worker);
unsigned random_below(unsigned limit);
/* Queues a short delay, of a random length. */
void dawdle(sn_stream on);
/* Gives a buffer for a word of the scoreboard. */
sn_buffer score_buffer(const unsigned *word);
void count_frame(size_t role);
/* Publishes the pattern of `seed`, with `seed` as the user's bytes. */
void publish_seed(sn_producer producer, unsigned seed);
/* Checks every frame if the role is odd, and the latest if it is even. */
_Noreturn void watch_frames(size_t role);
