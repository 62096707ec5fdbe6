/* A producer sleeps until a slot is free. It is woken when its consumer releases a frame, takes back a claim, leaves or
 * dies, and it polls while a slot waits only for a GPU. */
#include "ring.pml"

#define FRAMES 2
#define IS_UNREAD(s) (released[s] == read_done[s])

/* poll_slot */
inline check(is_request) {
    if
    :: has_loan -> readiness = FULL
    :: else -> ledger_find_slot(is_request)
    fi
}

/* The last loan is not published, so that there is a wait after the last frame too. */
proctype producer() {
    WAITER;
    do
    :: wait_in_any_way();
        if
        :: has_loan && published < FRAMES -> publish()
        :: has_loan && published == FRAMES -> break
        :: else
        fi
    od
}

proctype consumer() {
    CONSUMER;
    do
    :: take_frame()
    :: release_frame()
    :: atomic { next_wanted != HAS_LEFT -> next_wanted = HAS_LEFT };
#ifndef BREAK_WAKE_ON_LEAVING
        wake_if_asleep()
#endif
    :: atomic { /* It dies, and the producer's watcher drops it once its kernels have stopped. */
            !locked && BOTH_SLOTS(IS_UNREAD) ->
#ifdef BREAK_WAKE_ON_REMOVAL
            is_member = false;
#endif
            ledger_remove();
            break
        }
    :: break
    od
}

init {
    atomic {
        choose_options();
        is_member = true; member_next_wanted = 1; first_sequence = 1;
        run producer(); run consumer()
    };
    timeout -> REQUIRE(no_wake_up_is_lost, !(ANYONE_WAITS && EITHER_SLOT(IS_FREE)))
}
