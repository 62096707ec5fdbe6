/* src/channel/ledger.c, producer.c and consumer.c: a ring with one consumer, seen from the producer's endpoint. The
 * producer has one loan. With two slots, the ring behaves like a larger one whose other slots other consumers hold. */
#include "endpoint.pml"

#define SLOTS 2
#define HAS_LEFT 255
#define BOTH_SLOTS(condition) (condition(0) && condition(1))
#define EITHER_SLOT(condition) (condition(0) || condition(1))

/* The options, which each model chooses at the start. */
bool keep_last, latest;

/* The producer's control block, and what only the producer has. */
byte sequence[SLOTS], done[SLOTS], published;
byte queued[SLOTS]; /* the frame that its GPU has yet to finish */
byte next_slot;
byte loan; /* the slot that is on loan */
bool has_loan;

/* The consumer's control block, with `read_done` for its `done`. Its `next_wanted` is 0 until it takes a frame. */
byte claim[SLOTS], released[SLOTS], read_done[SLOTS], next_wanted;
byte first_sequence; /* from the welcome, or 0 before that is sent */

/* The consumer's entry in the ledger. */
bool is_member, was_counted;
byte member_next_wanted;

#define SMALLER(a, b) (a < b -> a : b)
#define LARGER(a, b) (a > b -> a : b)
#define DUE LARGER(first_sequence, next_wanted) /* the consumer's own idea of its next frame */
#ifdef BREAK_LEDGER_REMEMBERS_FIRST
#define REFRESHED next_wanted
#else
#define REFRESHED LARGER(member_next_wanted, next_wanted)
#endif
#ifdef BREAK_KEEP_LAST
#define KEEPS (is_member && latest)
#else
#define KEEPS (keep_last || (is_member && latest))
#endif

#define IS_WHOLE(s) (sequence[s] != 0 && sequence[s] == done[s])
#define IS_UNCLAIMED(s) (claim[s] == read_done[s])

/* What ledger_find_slot would find if nothing moved while it ran. */
#define IS_ON_OFFER(s) (KEEPS && !(IS_WHOLE(1 - s) && sequence[1 - s] > sequence[s]))
#define IS_WANTED(s) (is_member && !latest && sequence[s] >= REFRESHED)
#define IS_FREE(s) \
    (queued[s] == 0 && (sequence[s] == 0 || !(IS_WANTED(s) || IS_ON_OFFER(s))) && (!is_member || IS_UNCLAIMED(s)))

/* The producer's side. Hold its lock for these, which also guards their variables. */
byte wanted, offered, tried, best, claim_seen, withdrawn;
#define SLOT ((next_slot + tried) % SLOTS)

inline ledger_remove() {
    atomic { WHEN(is_member, is_member = false; member_next_wanted = 0; endpoint_wake()) }
}

inline refresh_members() {
    atomic { WHEN(is_member, member_next_wanted = REFRESHED; was_counted = true) };
    WHEN(member_next_wanted == HAS_LEFT && BOTH_SLOTS(IS_UNCLAIMED), ledger_remove())
}

inline check_claims() {
    claim_seen = (is_member -> claim[SLOT] : 0);
    if
    :: atomic { !is_member || claim_seen == read_done[SLOT] -> readiness = READY; claim_seen = 0 }
    :: else -> atomic { readiness = (claim_seen == released[SLOT] -> PENDING : IDLE); claim_seen = 0 }
    fi
}

inline withdraw() {
    atomic { withdrawn = sequence[SLOT]; sequence[SLOT] = 0 };
    check_claims();
    atomic {
        if
        :: readiness == READY ->
            REQUIRE(no_frame_is_lost, !(is_member && !latest && first_sequence != 0 && withdrawn >= DUE &&
                                        member_next_wanted != HAS_LEFT));
            loan = SLOT;
            has_loan = true
        :: else -> sequence[SLOT] = withdrawn
        fi;
        withdrawn = 0
    }
}

#ifdef BREAK_POLL_FOR_NEWER_FRAME
#define IF_NEWER IDLE
#else
#define IF_NEWER PENDING
#endif

inline ledger_find_slot(takes) {
    refresh_members();
    atomic {
        wanted = (is_member && !latest -> member_next_wanted : HAS_LEFT);
        offered = (KEEPS -> (IS_WHOLE(0) -> sequence[0] : 0) : HAS_LEFT)
    };
    atomic { WHEN(IS_WHOLE(1) && sequence[1] > offered, offered = sequence[1]); best = IDLE };
    do
    :: tried < SLOTS && best != READY ->
        if
        :: atomic { sequence[SLOT] > offered -> readiness = IF_NEWER }
        :: atomic { sequence[SLOT] <= offered && sequence[SLOT] < wanted && queued[SLOT] != 0 -> readiness = PENDING }
        :: else ->
            if
            :: atomic { sequence[SLOT] > 0 && sequence[SLOT] >= SMALLER(wanted, offered) -> readiness = IDLE }
            :: else -> check_claims(); WHEN(readiness == READY && takes, withdraw())
            fi
        fi;
        atomic { best = SMALLER(readiness, best); readiness = READY; tried++ }
    :: else -> break
    od;
    atomic {
        readiness = best;
        WHEN(has_loan, next_slot = (loan + 1) % SLOTS);
        wanted = 0; offered = 0; tried = 0; best = 0
    }
}

inline publish() {
    atomic {
        lock();
        has_loan = false;
#ifndef BREAK_WAKE_ON_PUBLISH
        endpoint_wake();
#endif
        sequence[loan] = published + 1
    };
    atomic { published++; queued[loan] = published; loan = 0; unlock() }
}

/* The consumer's side. It does not sleep here: wake_consumer.pml covers that. With `latest`, its `max_held` is 1, and
 * it may pick any whole frame that is new to it, since a newer one can finish while find_frame runs. */
#define HOLDS(s) (claim[s] != released[s])
#define IS_DUE(s) \
    (IS_WHOLE(s) && !HOLDS(s) && (latest -> sequence[s] >= DUE && BOTH_SLOTS(IS_UNCLAIMED) : sequence[s] == DUE))
#define CONSUMER byte slot, seen

/* The slot still has the frame that was claimed. Its `sequence` may be 0 while the producer tries to withdraw it. */
#define IS_INTACT(s) (!(has_loan && loan == s) && queued[s] == 0 && done[s] == claim[s] && \
                      (sequence[s] == 0 || sequence[s] == claim[s]))

inline take_frame() {
    if
    :: atomic { IS_DUE(0) -> slot = 0; seen = sequence[0] }
    :: atomic { IS_DUE(1) -> slot = 1; seen = sequence[1] }
    fi;
    claim[slot] = seen;
    if
    :: sequence[slot] == seen ->
        atomic { REQUIRE(frames_are_whole, IS_INTACT(slot)); next_wanted = seen + 1; slot = 0; seen = 0 }
    :: else ->
        atomic { REQUIRE(no_frame_is_lost, latest); claim[slot] = released[slot]; slot = 0; seen = 0 };
#ifndef BREAK_WAKE_ON_FAILED_CLAIM
        wake_if_asleep()
#endif
    fi
}

inline release_frame() {
    if
    :: atomic { HOLDS(0) -> released[0] = claim[0] }
    :: atomic { HOLDS(1) -> released[1] = claim[1] }
    fi;
#ifndef BREAK_WAKE_ON_RELEASE
    wake_if_asleep()
#endif
}

/* Both sides' GPUs. They finish frames in any order, and wake nobody. */
#define FINISH_WRITING(s) atomic { queued[s] != 0 -> done[s] = queued[s]; queued[s] = 0 }
#define FINISH_READING(s) \
    atomic { released[s] != read_done[s] -> REQUIRE(frames_are_whole, IS_INTACT(s)); read_done[s] = released[s] }

active proctype gpus() {
end:
    do
    :: FINISH_WRITING(0)
    :: FINISH_WRITING(1)
    :: FINISH_READING(0)
    :: FINISH_READING(1)
    od
}

inline choose_options() {
    if :: keep_last = true :: skip fi;
    if :: latest = true :: skip fi
}
