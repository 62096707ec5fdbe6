/* A consumer sleeps, and is woken by a frame, by the end, by the producer's death, or by releasing a frame when it
 * holds `max_held`. It may begin to wait before its welcome has come. */
#include "endpoint.pml"

#ifndef THREADS
#define THREADS 1
#endif
#define FRAMES 2
#define MAX_HELD 1

/* The producer. Its GPU has finished the frames up to `finished`. */
byte published, finished;
bool has_welcomed, has_ended, is_dead;

/* The consumer's session, and what poll_ring has read. */
byte next_wanted = 1, held;
bool producer_is_gone, has_reported_end;
bool gone, ending, any_left;

inline poll_ring(is_request) {
    gone = producer_is_gone;
#ifdef BREAK_READ_ORDER
    any_left = published >= next_wanted;
    ending = has_ended;
#else
    ending = has_ended;
    any_left = published >= next_wanted;
#endif
    atomic {
        if
        :: has_reported_end -> readiness = READY
        :: else ->
            if
            :: held == MAX_HELD && (any_left || (!gone && !ending)) -> readiness = (is_request -> READY : FULL)
            :: held < MAX_HELD && any_left && finished >= next_wanted ->
                readiness = READY;
                WHEN(is_request, held++; next_wanted++)
            :: held < MAX_HELD && !gone && (any_left -> finished < next_wanted : !ending) ->
                readiness = (any_left -> PENDING : IDLE)
            :: else ->
                REQUIRE(no_frame_is_lost, gone || next_wanted > published);
                readiness = READY;
                has_reported_end = is_request
            fi
        fi;
        gone = false; ending = false; any_left = false
    }
}

/* poll_frame */
inline check(is_request) {
    WHEN(is_request && !has_control_block && has_welcomed, endpoint_set_sleep_word());
    if
    :: has_control_block -> poll_ring(is_request)
    :: else -> readiness = PENDING
    fi
}

inline on_returned() {
    held--;
#ifndef BREAK_WAKE_BELOW_MAX_HELD
    WHEN(held + 1 == MAX_HELD, endpoint_wake())
#endif
}

proctype consumer() {
    WAITER;
    do
    :: wait_in_any_way()
    :: atomic { held > 0 && !locked -> on_returned() }
    :: break
    od
}

/* The producer may die between calls, or between a store and its wake-up.
 * The consumer's watcher then runs note_gone. */
proctype producer() {
    has_welcomed = true;
    do
#ifdef BREAK_STORE_BEFORE_WAKE
    :: published < FRAMES -> wake_if_asleep(); published++
#else
    :: atomic { published < FRAMES -> published++ };
        if :: wake_if_asleep() :: goto die fi
#endif
    :: has_ended = true;
        if
#ifdef BREAK_WAKE_FOR_END
        :: wake_if_asleep(); break /* This misses a FULL consumer, whose `asleep` is 0. */
#else
        :: wake_fd = true; break
#endif
        :: goto die
        fi
    :: goto die
    :: break
    od;
end:
    false;
die:
    atomic { is_dead = true; woken_for = 0 };
end_until_watched:
    atomic { has_control_block -> producer_is_gone = true };
#ifndef BREAK_WAKE_FOR_DEATH
    wake_fd = true
#endif
}

active proctype producers_gpu() {
end:
    do
    :: atomic { finished < published && !producer_is_gone -> finished++ }
    od
}

#define HAS_NEWS (published >= next_wanted -> held < MAX_HELD : has_ended || is_dead)

init {
    atomic {
        has_control_block = false;
        run producer(); run consumer();
        WHEN(THREADS == 2, run consumer())
    };
    timeout -> REQUIRE(no_wake_up_is_lost, !(ANYONE_WAITS && HAS_NEWS))
}
