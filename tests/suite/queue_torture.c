/* A work queue with two watchers and three workers, which are killed, stopped and restarted at random.
 *
 * Workers record each delivery on the scoreboard, and check the one before it. After each batch of frames, the producer
 * drains the queue and compares those records with what it was told. */
#include <inttypes.h>

#include "torment.h"

enum { FIRST_WORKER = 3, DELIVERIES = 3, BATCH = 2 * SLOTS, BATCHES = 64 };

struct delivery {
    _Atomic pid_t worker; /* 0 if nobody took it, or if its worker died before it could say so */
    atomic_bool is_handed_back;
    unsigned has_run;         /* set by the last kernel of its work */
    _Atomic unsigned had_run; /* `has_run`, at the moment when the frame was seen to have moved on */
};

struct history {
    _Atomic uint64_t deaths; /* the scoreboard's, before the frame was published */
    struct delivery deliveries[DELIVERIES];
};

struct books {
    _Atomic unsigned batch;
    _Atomic uint64_t finished, dropped, after_hand_back, after_death;
    _Atomic size_t doomed; /* the role of a worker that is to hold its next frame until it is killed, or 0 */
    struct history frames[BATCHES][BATCH]; /* A frame's seed is its index here. */
};
_Static_assert(sizeof(struct scoreboard) + sizeof(struct books) <= SCOREBOARD_SIZE, "the books fit");
#define BOOKS ((struct books *)scoreboard->more)

/* A rule that is broken is counted, and the run goes on. */
static void check_rule(bool holds, const char *rule) {
    if (!holds) {
        fprintf(stderr, "a rule is broken: %s\n", rule);
        scoreboard->wrong_steps++;
    }
}
#define RULE(condition) check_rule(condition, #condition)

static unsigned has_run(const struct delivery *delivery) {
    return __atomic_load_n(&delivery->has_run, __ATOMIC_SEQ_CST);
}

static bool has_seen_a_death(const struct history *frame) {
    uint64_t deaths = scoreboard->deaths;
    return deaths != frame->deaths || deaths % 2;
}

static bool is_alive(pid_t worker) {
    for (size_t role = FIRST_WORKER; role < MAX_ROLES; role++)
        if (scoreboard->roles[role].process == worker)
            return true;
    return false;
}

/* A frame may move on only from a worker that is dead, or that has handed it back and whose work has run. */
static void check_moved_on(const struct history *frame, struct delivery *from) {
    from->had_run = has_run(from);
    if (!from->worker)
        RULE(has_seen_a_death(frame));
    else if (is_alive(from->worker))
        RULE(from->is_handed_back && from->had_run);
    ++*(from->is_handed_back ? &BOOKS->after_hand_back : &BOOKS->after_death);
}

_Noreturn static void work(size_t role) {
    sn_buffer wrong = score_buffer(&scoreboard->wrong_words), frame;
    sn_launch_config one_thread = {sizeof one_thread, .grid = {1}, .block = {1}};
    for (sn_consumer worker = CONSUMER(.worker = true, .reconnect = true);;) {
        sn_frame_info info = {.struct_size = sizeof info};
        sn_status status = sn_consumer_receive(worker, SN_FOREVER, &frame, &info);
        if (status == SN_PEER_GONE) {
            scoreboard->roles[role].ends++;
            continue;
        }
        OK(status);
        unsigned seed = *(const unsigned *)info.user;
        CHECK(info.deliveries >= 1 && info.deliveries <= DELIVERIES);
        struct history *history = &BOOKS->frames[seed / BATCH % BATCHES][seed % BATCH];
        struct delivery *ours = &history->deliveries[info.deliveries - 1];
        RULE(atomic_exchange(&ours->worker, getpid()) == 0);
        if (info.deliveries > 1)
            check_moved_on(history, ours - 1);
        dawdle(stream);
        check_pattern(frame, seed, wrong, stream);
        SN_SCOPED sn_buffer mark = score_buffer(&ours->has_run);
        OK(sn_launch(kernel_named("count_threads"), &one_thread, stream, SN_ARGS(mark)));
        address_of(frame); /* That makes the mark part of the frame's work. */
        if (atomic_compare_exchange_strong(&BOOKS->doomed, &(size_t){role}, 0))
            pause();
        if (random_below(4) == 0)
            usleep(random_below(300));
        ours->is_handed_back = random_below(info.deliveries > 1 ? 3 : 16) == 0;
        OK(ours->is_handed_back ? sn_frame_hand_back(frame) : sn_release(frame));
        count_frame(role);
    }
}

/* Gives the number of the last delivery that a worker has recorded, or 0. */
static size_t last_delivery(const struct history *frame) {
    size_t last = DELIVERIES;
    while (last > 0 && !frame->deliveries[last - 1].worker)
        last--;
    return last;
}

static void audit_frame(struct history *frame, unsigned times_dropped) {
    size_t last = last_delivery(frame);
    RULE(times_dropped <= 1);
    if (times_dropped)
        check_moved_on(frame, &frame->deliveries[DELIVERIES - 1]);
    else
        RULE(last > 0 && has_run(&frame->deliveries[last - 1]) && !frame->deliveries[last - 1].is_handed_back);
    for (size_t i = 0; i + 1 < last; i++) /* No kernel of one worker has run after the next worker got the frame. */
        if (frame->deliveries[i + 1].worker && is_alive(frame->deliveries[i + 1].worker))
            RULE(has_run(&frame->deliveries[i]) == frame->deliveries[i].had_run);
    ++*(times_dropped ? &BOOKS->dropped : &BOOKS->finished);
}

static void audit_batch(sn_producer producer, struct history *frames) {
    OK(sn_producer_drain(producer, SN_FOREVER));
    sn_channel_stats stats = stats_of(producer);
    RULE(stats.finished + stats.dropped == stats.published);
    uint64_t dropped[BATCH + 1];
    size_t count;
    unsigned times_dropped[BATCH] = {0};
    OK(sn_producer_take_dropped(producer, dropped, COUNT_OF(dropped), &count));
    for (size_t i = 0; i < count; i++) {
        RULE(stats.published - dropped[i] < BATCH);
        times_dropped[(dropped[i] - 1) % BATCH]++;
    }
    for (size_t i = 0; i < BATCH; i++)
        audit_frame(&frames[i], times_dropped[i]);
}

PEER(queue_victim) {
    size_t role = await_role(FIRST_WORKER);
    if (role > 0)
        role < FIRST_WORKER ? watch_frames(role) : work(role);
    for (sn_producer producer = PRODUCER(.slots = SLOTS, .queue = true, .max_deliveries = DELIVERIES);;) {
        unsigned batch = BOOKS->batch + 1;
        struct history *frames = BOOKS->frames[batch % BATCHES];
        for (size_t i = 0; i < BATCH; i++)
            frames[i] = (struct history){.deaths = scoreboard->deaths};
        BOOKS->batch = batch;
        for (unsigned i = 0; i < BATCH; i++)
            publish_seed(producer, batch * BATCH + i);
        audit_batch(producer, frames);
    }
}

/* Frames become whole in order, and the workers must have taken all that did. So they have skipped none, unless one of
 * them died in this batch. The producer's own death counts for two. */
static void check_remains_were_taken(void) {
    const struct history *frames = BOOKS->frames[BOOKS->batch % BATCHES];
    for (size_t i = 1; i < BATCH && scoreboard->deaths - frames[0].deaths == 2; i++)
        RULE(last_delivery(&frames[i - 1]) > 0 || last_delivery(&frames[i]) == 0);
}

static uint64_t doomed_count;

/* A worker mostly waits, and on a GPU its queued work outlasts it. So few kills would cost a frame by chance alone. */
static void await_held_frame(size_t role) {
    if (role < FIRST_WORKER || random_below(2) == 0)
        return;
    doomed_count++;
    BOOKS->doomed = role;
    EVENTUALLY(BOOKS->doomed == 0);
}

static void print_books(void) {
    printf("%" PRIu64 " frames finished and %" PRIu64 " reported dropped; %" PRIu64
           " moved on after a hand-back and %" PRIu64 " after a death\n",
           BOOKS->finished, BOOKS->dropped, BOOKS->after_hand_back, BOOKS->after_death);
    CHECK(BOOKS->finished > 0 && BOOKS->after_hand_back > 0 && BOOKS->after_death >= doomed_count);
}

/* A lap includes a drain, so it shows that a dead worker's frames have been finished by others. */
static const struct play play = {"queue_victim",
                                 .roles = MAX_ROLES,
                                 .spared_consumer = FIRST_WORKER,
                                 .kills = 40,
                                 .lap = BATCH + 2,
                                 .before_kill = await_held_frame,
                                 .after_producer = check_remains_were_taken,
                                 .before_verdict = print_books};

LONE_TEST(queue_torture) {
    run_torture(&play);
}

LONE_TEST(queue_torture_notices_a_frame_finished_early) {
    run_sabotaged(&play, "worker");
}
