/* Two threads share a producer's endpoint and wait for different things: one for a slot, and one for a new consumer. So
 * the thread that drains the eventfd may not be the one that the signal was for. The ring is only a count here. */
#include "endpoint.pml"

#define RELEASES 2

byte free_slots;
bool has_loan, has_joined;

#define LOANER 0 /* Spin numbers the processes in the order of their declarations. */
#define AWAITER 1
bool is_waiting[2];

/* poll_consumers or poll_slot. The descriptor stands for poll_slot, whichever thread updates it. */
inline check(is_request) {
    atomic {
        if
        :: is_request && _pid == AWAITER -> readiness = (has_joined -> READY : IDLE)
        :: else ->
            readiness = (has_loan -> FULL : (free_slots > 0 -> READY : IDLE));
            WHEN(is_request && readiness == READY, free_slots--; has_loan = true)
        fi
    }
}

active proctype loaner() {
    WAITER;
    do
    :: is_waiting[LOANER] = true;
        wait_in_any_way();
        is_waiting[LOANER] = false;
        atomic { !locked -> WHEN(has_loan, has_loan = false; endpoint_wake()) } /* It publishes. */
    :: break
    od
}

active proctype awaiter() {
    WAITER;
    do
    :: atomic { lock(); is_waiting[AWAITER] = true; if :: has_deadline = true :: skip fi };
        endpoint_wait();
        is_waiting[AWAITER] = false
    :: break
    od
}

/* A member releases frames, and the watcher admits another consumer. */
active proctype peers() {
    byte releases;
    do
    :: atomic { releases < RELEASES -> releases++; free_slots++ }; wake_if_asleep()
    :: atomic { !has_joined && !locked -> has_joined = true; endpoint_wake() }
    :: break
    od
}

active proctype judge() {
    timeout;
    REQUIRE(no_wake_up_is_lost, !(is_waiting[LOANER] && free_slots > 0));
    REQUIRE(no_wake_up_is_lost, !(is_waiting[AWAITER] && has_joined))
}
