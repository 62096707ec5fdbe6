/* A consumer joins at any moment of a stream, for every frame or the latest, with or without `keep_last`. It may also
 * run out of time and give up, at any moment before it has read its welcome. See `admit` in connection.c, and
 * session_advance_last in session.c. */
#include "ring.pml"

#define FRAMES 4

bool has_ended;
bool has_sent_join, is_shut_for_reading; /* the consumer's socket, which also carries `first_sequence` */
bool has_given_up, has_seen_end;

/* poll_consumers */
inline check(is_request) {
    refresh_members();
    readiness = (is_member -> READY : IDLE)
}

proctype producer() {
    WAITER;
    if /* sn_producer_await_consumers, with or without a timeout, or not at all */
    :: lock(); endpoint_wait()
    :: lock(); has_deadline = true; endpoint_wait()
    :: skip
    fi;
    do
    :: atomic { published < FRAMES && EITHER_SLOT(IS_FREE) -> lock() };
        ledger_find_slot(true);
        unlock();
        WHEN(has_loan, publish())
    :: published == FRAMES -> has_ended = true; break
    od
}

#define FIRST_SEQUENCE (keep_last && published > 0 -> published : published + 1)
#define IS_IN_RING(n) (sequence[0] == n || sequence[1] == n)

proctype watcher() {
    byte first;
    has_sent_join;
#ifdef BREAK_FIRST_SEQUENCE_UNDER_LOCK
    first = FIRST_SEQUENCE;
    lock();
#else
    atomic { lock(); first = FIRST_SEQUENCE };
#endif
    atomic { /* ledger_add */
        REQUIRE(no_frame_is_lost, first > published || IS_IN_RING(first));
        is_member = true;
        member_next_wanted = first;
#ifndef BREAK_WAKE_ON_JOIN
        endpoint_wake()
#endif
    };
#ifdef BREAK_WELCOME_UNDER_LOCK
    unlock();
    lock();
#endif
    if
    :: atomic { !is_shut_for_reading -> first_sequence = first }
    :: else ->
#ifndef BREAK_REMOVE_IF_UNWELCOMED
        ledger_remove()
#endif
    fi;
    atomic { first = 0; unlock() };
end_until_hang_up:
    atomic { has_given_up && !locked -> ledger_remove() }
}

proctype consumer() {
    CONSUMER;
    has_sent_join = true;
    if
    :: first_sequence != 0
    :: first_sequence == 0 -> /* Time is up. */
#ifndef BREAK_SHUTDOWN
        is_shut_for_reading = true;
#endif
#ifdef BREAK_LAST_READ
        has_given_up = true
#else
        has_given_up = first_sequence == 0
#endif
    fi;
    if
    :: has_given_up
    :: else ->
        do
        :: take_frame()
        :: release_frame()
        :: has_ended && published < DUE -> has_seen_end = true; break
        od
    fi
}

init {
    atomic { choose_options(); run producer(); run watcher(); run consumer() };
    timeout;
    REQUIRE(failed_join_is_uncounted, !(has_given_up && was_counted));
    REQUIRE(no_wake_up_is_lost, !(ANYONE_WAITS && is_member));
    REQUIRE(no_stream_stalls, (has_given_up -> has_ended || ANYONE_WAITS : has_ended && has_seen_end))
}
