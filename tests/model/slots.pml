/* Frames pass through a ring from a producer to a latest-frame consumer and an every-frame consumer. Each has a GPU
 * that runs behind it, and any one of the three may crash between any two steps. Memory is sequentially consistent, as
 * the control blocks are. Nobody sleeps in this model: a process just blocks until it can go on.
 *
 * Besides the rules, Spin checks that nobody blocks for ever, even though the latest-frame consumer may stop for good
 * while it holds a frame. */
#include "rules.pml"

#define SLOTS 3 /* a loan, the frame on offer, and the one that the latest-frame consumer may hold */
#define FRAMES 4
#define LATEST 0
#define EVERY 1
#define PRODUCER 2
#define NOBODY 3

/* The producer's control block, and the ring. A slot's `content` is the number of its frame, or 0 if half written. */
byte sequence[SLOTS], done[SLOTS], content[SLOTS], published;
bool ended;
byte filling[SLOTS]; /* the frame that the producer's GPU has yet to finish */

typedef Consumer {
    byte claim[SLOTS], done[SLOTS];
    byte next_wanted = 1;
    bool reading[SLOTS]; /* Its GPU has yet to finish reading the slot. */
    bool member = true   /* It is in the producer's ledger. */
}
Consumer side[2];

byte dead = NOBODY;
bool producer_gone;

#define WHOLE(s) (sequence[s] != 0 && sequence[s] == done[s])
#define NEWER(t, s) (WHOLE(t) && sequence[t] > sequence[s])
#define ON_OFFER(s) (side[LATEST].member && !NEWER(0, s) && !NEWER(1, s) && !NEWER(2, s))
#define WANTED(s) (side[EVERY].member && sequence[s] >= side[EVERY].next_wanted)
#define HELD(c, s) (side[c].claim[s] != side[c].done[s])
#define CLAIMED(c, s) (side[c].member && HELD(c, s))
#define FREE(s) (filling[s] == 0 && (sequence[s] == 0 || (!WANTED(s) && !ON_OFFER(s))) && \
                 !CLAIMED(LATEST, s) && !CLAIMED(EVERY, s))

/* Slots that were never used are all alike, so trying only the first of them loses nothing. */
#define LOANABLE(s) (FREE(s) && (s == 0 || sequence[(s + SLOTS - 1) % SLOTS] != 0))

#define HOLDS_NONE(c) (!HELD(c, 0) && !HELD(c, 1) && !HELD(c, 2))
#define DUE(c, s) (WHOLE(s) && (c == EVERY -> sequence[s] == side[c].next_wanted : \
                                              (sequence[s] >= side[c].next_wanted && HOLDS_NONE(c))))
#define NONE_DUE(c) (!DUE(c, 0) && !DUE(c, 1) && !DUE(c, 2))

#define ANY_SLOT(condition, then) \
    if :: atomic { condition(0) -> slot = 0; then } :: atomic { condition(1) -> slot = 1; then } \
       :: atomic { condition(2) -> slot = 2; then } fi

active proctype producer() {
    byte slot, was;
    {
        do
        :: published == FRAMES -> ended = true; break
        :: published < FRAMES ->
            ANY_SLOT(LOANABLE, skip);
            atomic { was = sequence[slot]; sequence[slot] = 0 };
            if
#ifndef BREAK_WITHDRAW
            :: CLAIMED(LATEST, slot) -> atomic { sequence[slot] = was; was = 0 }
            :: else ->
#else
            :: true ->
#endif
                atomic { sequence[slot] = published + 1; was = 0 };
                published++;
#ifdef BREAK_PRODUCER_DONE
                done[slot] = published;
#endif
                filling[slot] = published
            fi
        od
    } unless { dead == PRODUCER }
}

/* Frames finish in any order. If the producer crashes, its GPU may run on until the consumers notice. */
#define QUEUED(s) (filling[s] != 0 && !producer_gone)
active proctype producers_gpu() {
    byte slot;
end:
    do
    :: atomic { QUEUED(0) && content[0] != filling[0] -> content[0] = (content[0] -> 0 : filling[0]) }
    :: atomic { QUEUED(1) && content[1] != filling[1] -> content[1] = (content[1] -> 0 : filling[1]) }
    :: atomic { QUEUED(2) && content[2] != filling[2] -> content[2] = (content[2] -> 0 : filling[2]) }
#define FILLED(s) (QUEUED(s) && content[s] == filling[s])
    :: ANY_SLOT(FILLED, done[slot] = filling[slot]; filling[slot] = 0; slot = 0)
    od
}

proctype consumer(byte me) {
    byte slot, seen;
#define MINE(s) DUE(me, s)
    {
        do
        :: ANY_SLOT(MINE, seen = sequence[slot]);
            side[me].claim[slot] = seen;
            if
#ifndef BREAK_RECHECK
            :: sequence[slot] != seen ->
                REQUIRE(no_frame_is_lost, me == LATEST);
                side[me].claim[slot] = side[me].done[slot]
            :: else ->
#else
            :: true ->
#endif
                side[me].next_wanted = seen + 1;
                REQUIRE(frames_are_whole, content[slot] == seen);
                if
                :: me == LATEST -> end_stalled: false
                :: skip
                fi;
#ifdef BREAK_CONSUMER_DONE
                side[me].done[slot] = seen;
#endif
                side[me].reading[slot] = true
            fi;
            atomic { slot = 0; seen = 0 }
        :: atomic { ended && published < side[me].next_wanted ->
                    REQUIRE(no_frame_is_lost, side[me].next_wanted == FRAMES + 1); break }
        :: producer_gone && NONE_DUE(me) -> break
        od
    } unless { dead == me }
}

proctype consumers_gpu(byte me) {
    byte slot;
#define READING(s) (side[me].reading[s] && dead != me)
end:
    do
    :: ANY_SLOT(READING, REQUIRE(frames_are_whole, content[slot] == side[me].claim[slot]);
                side[me].reading[slot] = false; side[me].done[slot] = side[me].claim[slot]; slot = 0)
    od
}

init {
    atomic { run consumer(LATEST); run consumers_gpu(LATEST); run consumer(EVERY); run consumers_gpu(EVERY) };
    /* One process may crash. The others notice some time later. */
    if
    :: dead = LATEST; side[LATEST].member = false
    :: dead = EVERY; side[EVERY].member = false
    :: dead = PRODUCER; producer_gone = true
    :: skip
    fi
}
