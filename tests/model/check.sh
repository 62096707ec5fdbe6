#!/bin/sh
# Has Spin search every state of each model. Then it searches the broken variants: a BREAK_ macro takes one safeguard
# out of a model, and the search must then fail on the rule that the safeguard upholds. rules.pml lists the rules.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# search OPTIMIZATION [SPIN_FLAG...] searches the current model.
search() {
    optimization=$1
    shift
    spin -a "$@" "$model.pml"
    cc -w "$optimization" -DSAFETY -DNOFAIR -DMEMLIM=2000 pan.c -o pan
    ./pan -n -w23 >result
}

fail() {
    cat result
    echo "$model: $1" >&2
    exit 1
}

# holds [SPIN_FLAG...] checks that the current model keeps every rule.
holds() {
    search -O1 "$@"
    grep -q 'errors: 0$' result || fail "a rule is broken"
    ! grep -q 'Search not completed\|max search depth too small' result || fail "the search is incomplete"
    echo "$model: every rule holds in $(awk '/states, stored/ { print $1 }' result) states"
}

# needs RULE SAFEGUARD... checks that the current model breaks RULE without any one of the safeguards. These searches
# end early, so compiling them takes longer than running them.
needs() {
    rule=$1
    shift
    for safeguard; do
        search -O0 "-DBREAK_$safeguard"
        grep -q "assertion violated (*$rule" result || fail "BREAK_$safeguard does not break $rule"
        echo "$model: BREAK_$safeguard breaks $rule"
    done
}

check_slots() {
    holds
    needs frames_are_whole WITHDRAW RECHECK PRODUCER_DONE CONSUMER_DONE
}

check_wake_consumer() {
    holds -DTHREADS=2
    needs no_wake_up_is_lost WAIT_RECHECK DESCRIPTOR_RECHECK NEW_NUMBER STORE_BEFORE_WAKE POLLING ARM_ON_JOIN
    needs no_wake_up_is_lost WAKE_FOR_END WAKE_FOR_DEATH ARM_WHEN_FULL WAKE_BELOW_MAX_HELD
    needs no_frame_is_lost READ_ORDER
}

check_wake_producer() {
    holds
    needs no_wake_up_is_lost WAKE_ON_RELEASE WAKE_ON_FAILED_CLAIM WAKE_ON_LEAVING WAKE_ON_REMOVAL WAKE_ON_PUBLISH
    needs no_wake_up_is_lost POLL_FOR_NEWER_FRAME
}

check_wake_threads() {
    holds
    needs no_wake_up_is_lost BROADCAST TIMER_AFTER_SLEEP
}

check_join() {
    holds
    needs no_frame_is_lost KEEP_LAST FIRST_SEQUENCE_UNDER_LOCK
    needs no_stream_stalls LEDGER_REMEMBERS_FIRST
    needs no_wake_up_is_lost WAKE_ON_JOIN
    needs failed_join_is_uncounted SHUTDOWN LAST_READ WELCOME_UNDER_LOCK REMOVE_IF_UNWELCOMED
}

check_queue() {
    holds -DFRAMES=2
    needs one_worker_at_a_time COMPARE_AND_SWAP AWAIT_DONE
    needs no_frame_is_lost MARK_BEFORE_DONE READ_ORDER DROP_AFTER_END
    needs no_frame_is_repeated SETTLE_BEFORE_REMOVAL QUARANTINE FINISH_OVER_HAND_BACK CLEAR_KEPT_TICKET
    needs no_wake_up_is_lost WAKE_ON_PUT_BACK TIMER
}

searches=
for model in slots wake_consumer wake_producer wake_threads join queue; do
    mkdir "$work/$model"
    cp "$(dirname "$0")"/*.pml "$work/$model"
    (cd "$work/$model" && "check_$model") &
    searches="$searches $!"
done
status=0
for process in $searches; do
    wait "$process" || status=1
done
exit $status
