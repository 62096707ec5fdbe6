#!/bin/sh
# Has Spin search every state of each model. Then it searches the broken variants: a BREAK_ macro takes one safeguard
# out of a model, and the search must then fail on the rule that the safeguard upholds. rules.pml lists the rules.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$(dirname "$0")"/*.pml "$work"
cd "$work"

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

# holds MODEL [SPIN_FLAG...]
holds() {
    model=$1
    shift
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
        echo "  BREAK_$safeguard breaks $rule"
    done
}

holds slots
needs frames_are_whole WITHDRAW RECHECK PRODUCER_DONE CONSUMER_DONE

holds wake_consumer -DTHREADS=2
needs no_wake_up_is_lost WAIT_RECHECK DESCRIPTOR_RECHECK NEW_NUMBER STORE_BEFORE_WAKE POLLING ARM_ON_JOIN
needs no_wake_up_is_lost WAKE_FOR_END WAKE_FOR_DEATH ARM_WHEN_FULL WAKE_BELOW_MAX_HELD
needs no_frame_is_lost READ_ORDER

holds wake_producer
needs no_wake_up_is_lost WAKE_ON_RELEASE WAKE_ON_FAILED_CLAIM WAKE_ON_LEAVING WAKE_ON_REMOVAL WAKE_ON_PUBLISH
needs no_wake_up_is_lost POLL_FOR_NEWER_FRAME

holds wake_threads
needs no_wake_up_is_lost BROADCAST TIMER_AFTER_SLEEP

holds join
needs no_frame_is_lost KEEP_LAST FIRST_SEQUENCE_UNDER_LOCK
needs no_stream_stalls LEDGER_REMEMBERS_FIRST
needs no_wake_up_is_lost WAKE_ON_JOIN
needs failed_join_is_uncounted SHUTDOWN LAST_READ WELCOME_UNDER_LOCK REMOVE_IF_UNWELCOMED
