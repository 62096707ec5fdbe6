/* src/channel/queue.c and worker.c: a producer and two workers, which finish frames or hand them back. Each has a GPU
 * that runs behind it. The producer or the first worker may die between any two steps, and its kernels then run on.
 *
 * Each slot has its own ticket and its own words, so one slot stands for all. A worker may ask at any time, which covers
 * the waits of has_room and can_take. The producer's user may stop making calls, which leaves the rest to the watcher. */
#include "rules.pml"

#ifndef FRAMES
#define FRAMES 1
#endif
#define MAX_DELIVERIES 2

/* Workers have the numbers 1 and 2. */
#define TICKET(frame, delivery) ((frame) * 16 + (delivery) * 4)
#define FRAME(t) ((t) / 16)
#define DELIVERY(t) ((t) / 4 % 4)
#define WORKER(t) ((t) % 4)
#define WAITS(t) ((t) != 0 && WORKER(t) == 0)
#define WHEN(condition, action) if :: condition -> action :: else fi

/* The board, and the producer's control block. */
byte ticket, sequence;
bool is_whole, ending;

/* The workers' control blocks, by their numbers. */
byte claim[3], released[3], done[3], handed_back[3], finished[3];

/* What each worker is really doing with the slot. */
#define UNUSED 0
#define HELD 1
#define KEPT 2      /* It is held after sn_frame_finish. */
#define FINISHING 3 /* The write of `done` is queued behind its kernels. */
#define RETURNING 4 /* The same, but the frame is being handed back. */
byte use[3];
bool is_finished;

bool is_first_dead, have_its_kernels_stopped, is_first_removed;
bool is_producer_dead, is_producer_gone;
bool is_nudged;      /* A nudge is in a socket, or the watcher's timer runs. */
bool has_no_news[3]; /* Nothing has woken a worker since it began to look. wake_consumer.pml has the details. */
bool has_ended[3];

#define WAKE_WORKERS has_no_news[1] = false; has_no_news[2] = false
#define IS_MEMBER(t) (WORKER(t) == 2 || !is_first_removed)

/* No ticket comes twice, so words that name an old one are as good as zeros. Clearing them saves states. */
#define FORGET(w) WHEN(claim[w] != ticket && released[w] == claim[w] && done[w] == claim[w], \
                       claim[w] = 0; released[w] = 0; done[w] = 0; handed_back[w] = 0; finished[w] = 0)

#ifdef BREAK_DROP_AFTER_END
#define IS_LAST(t) (DELIVERY(t) == MAX_DELIVERIES)
#else
#define IS_LAST(t) (DELIVERY(t) == MAX_DELIVERIES || ending)
#endif

inline put_back_or_drop() {
    atomic {
        REQUIRE(no_frame_is_repeated, !is_finished);
        ticket = (IS_LAST(ticket) -> 0 : TICKET(FRAME(ticket), DELIVERY(ticket) + 1));
        FORGET(1); FORGET(2)
    };
#ifndef BREAK_WAKE_ON_PUT_BACK
    atomic { WHEN(ticket != 0, WAKE_WORKERS) }
#endif
}

#define HAS(word) (word[WORKER(ticket)] == ticket)
#ifdef BREAK_AWAIT_DONE
#define IS_OVER (HAS(done) || HAS(handed_back))
#else
#define IS_OVER HAS(done)
#endif

#ifdef BREAK_FINISH_OVER_HAND_BACK
#define IS_HANDED_BACK HAS(handed_back)
#else
#define IS_HANDED_BACK (HAS(handed_back) && !HAS(finished))
#endif

#define CLEAR_TICKET atomic { REQUIRE(no_frame_is_lost, is_finished); ticket = 0; FORGET(1); FORGET(2) }

/* Only the producer changes a ticket that has a worker, so the model need not keep a copy. */
inline queue_settle() {
    if
    :: WORKER(ticket) != 0 && (!IS_MEMBER(ticket) || IS_OVER) ->
        if
        :: !IS_MEMBER(ticket) || IS_HANDED_BACK -> put_back_or_drop()
        :: else -> CLEAR_TICKET
        fi
    :: else
    fi
}

#ifdef BREAK_TIMER
#define AWAITS_HAND_BACK false
#else
#define AWAITS_HAND_BACK (WORKER(ticket) != 0 && IS_MEMBER(ticket) && HAS(handed_back) && HAS(released))
#endif

/* A worker that has hung up is removed at once if its control block has no claim, and otherwise at its pidfd. */
#ifdef BREAK_QUARANTINE
#define MAY_REMOVE true
#else
#define MAY_REMOVE (have_its_kernels_stopped || claim[1] == done[1])
#endif

/* The user's threads and the watcher share one lock, so they are one process here. */
active proctype producer() {
    bool is_idle;
    {
end:
        do
        :: !is_idle ->
            queue_settle();
            if
            :: atomic { ticket == 0 && sequence < FRAMES ->
                        REQUIRE(frames_are_whole, use[1] == UNUSED && use[2] == UNUSED);
                        sequence++; is_whole = false; is_finished = false };
                ticket = TICKET(sequence, 1);
                atomic { WAKE_WORKERS }
            :: else
            fi
        :: atomic { !is_idle -> is_idle = true }
        :: atomic { !is_idle -> is_idle = true; ending = true }; atomic { WAKE_WORKERS }
        :: atomic { is_nudged -> is_nudged = AWAITS_HAND_BACK }; queue_settle()
        :: is_first_dead && !is_first_removed && MAY_REMOVE ->
#ifndef BREAK_SETTLE_BEFORE_REMOVAL
            queue_settle();
#endif
#ifndef BREAK_CLEAR_KEPT_TICKET
            atomic { WHEN(WORKER(ticket) == 1 && HAS(finished), CLEAR_TICKET) };
#endif
            is_first_removed = true;
            queue_settle()
        od
    } unless { atomic { is_producer_dead -> is_idle = false } }
}

#define IN_USE (claim[me] != released[me])
#define IS_WHOLE(t) (is_whole && sequence == FRAME(t))

inline worker_claim() {
    if
#ifdef BREAK_COMPARE_AND_SWAP
    :: ticket == found -> ticket = found + me;
#else
    :: atomic { ticket == found -> ticket = found + me };
#endif
        atomic {
            REQUIRE(one_worker_at_a_time, use[3 - me] == UNUSED);
            REQUIRE(frames_are_whole, IS_WHOLE(found));
            claim[me] = found + me; use[me] = HELD; found = 0
        }
    :: atomic { ticket != found -> found = 0 }
    fi
}

/* poll_ring and worker_find_frame */
inline receive() {
    atomic {
        !has_ended[me] && !has_no_news[me] -> has_no_news[me] = true; is_gone = is_producer_gone;
#ifndef BREAK_READ_ORDER
        is_ending = ending
#endif
    };
    found = (WAITS(ticket) -> ticket : 0);
    if
    :: atomic { found != 0 && IS_WHOLE(found) && !IN_USE -> has_no_news[me] = false; is_gone = false; is_ending = false };
        worker_claim()
    :: atomic {
        found == 0 || !IS_WHOLE(found) || IN_USE ->
#ifdef BREAK_READ_ORDER
        is_ending = ending;
#endif
        if
        :: found != 0 && (IS_WHOLE(found) || !is_gone) -> has_no_news[me] = false /* PENDING */
        :: else -> has_ended[me] = is_gone || is_ending
        fi;
        found = 0; is_gone = false; is_ending = false
    }
    fi
}

inline release() {
    if
    :: atomic { IN_USE -> use[me] = FINISHING }; atomic { released[me] = claim[me]; FORGET(me) }
#ifdef BREAK_MARK_BEFORE_DONE
    :: atomic { IN_USE -> use[me] = RETURNING }; handed_back[me] = claim[me];
#else
    :: atomic { IN_USE -> handed_back[me] = claim[me] }; use[me] = RETURNING;
#endif
        atomic { released[me] = claim[me]; FORGET(me) };
        is_nudged = true
    fi
}

/* sn_frame_finish, once its wait for the kernels is over */
inline finish() {
    atomic { use[me] == HELD -> use[me] = KEPT; is_finished = true; finished[me] = claim[me] }
}

proctype worker(byte me) {
    byte found;
    bool is_gone, is_ending;
    {
end:
        do :: receive() :: finish() :: release() od
    } unless { atomic { me == 1 && is_first_dead -> found = 0; is_gone = false; is_ending = false;
                                                    has_no_news[me] = false; has_ended[me] = false } }
}

#define FINISH_READING(w) atomic { use[w] >= FINISHING -> is_finished = is_finished || use[w] == FINISHING; \
                                   done[w] = claim[w]; use[w] = UNUSED }

active proctype gpus() {
end:
    do
    :: atomic { sequence != 0 && !is_whole && !is_producer_gone -> is_whole = true }
    :: FINISH_READING(1)
    :: FINISH_READING(2)
    od
}

#define IS_WAITING (WAITS(ticket) && is_whole)
#define IS_STUCK (WORKER(ticket) != 0 && !is_finished && !is_producer_dead)

/* Once nothing can move, no whole frame may be left waiting, and none with a worker that will never finish it. */
init {
    atomic { run worker(1); run worker(2) };
    if
    :: is_first_dead = true; atomic { have_its_kernels_stopped = true; use[1] = UNUSED }; timeout
    :: is_producer_dead = true; atomic { is_producer_gone = true; WAKE_WORKERS }; timeout
    :: skip; timeout
    fi;
    REQUIRE(no_frame_is_lost, !(has_ended[2] && IS_WAITING));
    REQUIRE(no_wake_up_is_lost, !IS_WAITING && !IS_STUCK)
}
