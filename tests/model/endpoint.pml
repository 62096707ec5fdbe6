/* src/channel/endpoint.c: how one side of a channel waits, and how the other side, its peer, wakes it.
 *
 * A model that includes this file defines `check(is_request)`, which sets `readiness` as the code's poll functions do.
 * A later wake-up could hide a lost one, so the model lets the peer stop between any two calls. It then waits for
 * Spin's `timeout`, which is true when nothing can move. No thread that is still asleep then may have news. */
#include "rules.pml"

#define READY 0
#define PENDING 1 /* A GPU's store is on its way. It will wake nobody, so the endpoint polls. */
#define IDLE 2    /* Whoever brings news will wake the endpoint, so it sleeps. */
#define FULL 3    /* The user holds as many frames as it may. */

bool locked, armed, sleeping, has_descriptor;
byte readiness, waiters;
bool awaits_broadcast;         /* A thread waits on the condition variable. */
bool wake_fd;                  /* The eventfd is readable. */
bool timer_is_set;             /* The user's descriptor will become readable by itself. */
byte pollers;                  /* threads that wait on the user's descriptor */
bool has_control_block = true; /* A consumer has none until it joins. */
byte asleep;                   /* in the control block */
byte woken_for, sleep_number;  /* in the peer: its waker, and what it has just read from `asleep` */

#define ANYONE_WAITS (waiters + pollers > 0)

/* The code counts up for ever. Any number that the peer does not remember acts the same, and keeps the model finite. */
#ifdef BREAK_NEW_NUMBER
#define NEW_NUMBER 1
#else
#define IS_NEW(n) (n != woken_for && n != sleep_number)
#define NEW_NUMBER (IS_NEW(1) -> 1 : (IS_NEW(2) -> 2 : 3))
#endif

#ifdef BREAK_POLLING
#define POLLS false
#else
#define POLLS (readiness == PENDING)
#endif

#define WHEN(condition, action) if :: condition -> action :: else fi

inline lock() { atomic { !locked -> locked = true } }
inline unlock() { atomic { locked = false; readiness = READY } }

inline wake_if_asleep() {
    sleep_number = asleep;
    atomic {
        wake_fd = wake_fd || (sleep_number != 0 && sleep_number != woken_for);
        woken_for = sleep_number;
        sleep_number = 0
    }
}

inline endpoint_wake() { wake_fd = wake_fd || armed }

inline arm() { atomic { armed = true; asleep = (has_control_block -> NEW_NUMBER : 0) } }

inline disarm() {
    atomic { armed = false; asleep = 0 };
    wake_fd = false
}

inline endpoint_set_sleep_word() {
    has_control_block = true;
#ifndef BREAK_ARM_ON_JOIN
    WHEN(armed, arm());
    endpoint_wake()
#endif
}

inline update_descriptor() {
    WHEN(!sleeping, disarm());
    check(false);
    if
#ifndef BREAK_ARM_WHEN_FULL
    :: readiness == FULL -> armed = true
#endif
    :: (readiness == PENDING || readiness == IDLE) && !armed ->
        arm();
#ifndef BREAK_DESCRIPTOR_RECHECK
        check(false)
#endif
    :: else
    fi;
    atomic { wake_fd = wake_fd || readiness == READY; timer_is_set = readiness == READY || POLLS }
}

/* One thread sleeps on the eventfd, and a second on a condition variable. */
inline sleep_until() {
    if
    :: atomic { sleeping -> is_timed = has_deadline || POLLS; awaits_broadcast = true; unlock() };
end_on_condition:
        atomic { (!awaits_broadcast || is_timed) && !locked -> lock(); awaits_broadcast = false; is_timed = false }
    :: atomic { !sleeping -> is_timed = has_deadline || POLLS; sleeping = true; unlock() };
end_on_eventfd:
        atomic { wake_fd || is_timed -> is_timed = false };
        atomic { lock(); sleeping = false };
        disarm();
        atomic {
#ifndef BREAK_TIMER_AFTER_SLEEP
            timer_is_set = has_descriptor;
#endif
#ifndef BREAK_BROADCAST
            awaits_broadcast = false
#endif
        }
    fi
}

/* Each thread that waits declares these. A sleep is timed if it will end by itself, which it may do at any moment. */
#define WAITER bool has_deadline, is_timed

/* Call this with the lock, which it gives up at the end. */
inline endpoint_wait() {
    waiters++;
    do
    :: check(true);
        if
        :: readiness == READY -> break
        :: readiness != READY && has_deadline -> break
        :: atomic { readiness != READY -> unlock() }; lock() /* It spins for a while first. */
        :: readiness != READY && !armed ->
            arm();
#ifdef BREAK_WAIT_RECHECK
            sleep_until()
#endif
        :: readiness != READY && armed -> sleep_until()
        fi
    od;
    atomic { waiters--; has_deadline = false; readiness = READY };
    if
    :: has_descriptor -> update_descriptor()
    :: !has_descriptor && armed && waiters == 0 -> disarm()
    :: else
    fi;
    unlock()
}

/* A user calls with no timeout, or with one, or waits for the descriptor and then calls with one. */
inline wait_in_any_way() {
    if
    :: lock()
    :: atomic { lock(); has_deadline = true }
    :: lock();
        WHEN(!has_descriptor, has_descriptor = true; update_descriptor());
        atomic { unlock(); pollers++ };
end_on_descriptor:
        atomic { wake_fd || timer_is_set -> pollers--; has_deadline = true };
        lock()
    fi;
    endpoint_wait()
}
