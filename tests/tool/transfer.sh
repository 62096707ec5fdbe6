#!/bin/sh
# Raw frames through send and receive.
# shellcheck source=tests/tool/common.sh
. "${0%/*}/common.sh"

tool_writes_no_frames_to_a_terminal() {
    need_terminals
    exits 2 sh -c "\"\$0\" receive a >/dev/ptmx" "$sennet"
    has err terminal
}

tool_fails_when_input_or_output_does() {
    exits 1 "$sennet" send a --shape 4 --consumers 0 <&-
    has err 'cannot read standard input'
    for arguments in --version 'ls --json' 'doctor names'; do
        exits 1 sh -c "\"\$0\" $arguments >/dev/full" "$sennet"
        has err 'standard output: No space left'
    done
    start send /dev/zero /dev/null "$sennet" send a --shape 4 --consumers 0
    for redirection in '>/dev/full' '>&-'; do
        exits 1 sh -c "\"\$0\" receive a $redirection" "$sennet"
        has err 'cannot write to standard output'
    done
}

tool_delivers_every_byte_to_every_consumer() {
    random $((40 * 257 * 129 * 3 * 2))
    start first /dev/null got "$sennet" receive a
    first=$pid
    start send in /dev/null "$sennet" send a --shape 257,129,3 --dtype float16 --consumers 2 --slots 2
    eventually lists '"lag"'
    exits 0 "$sennet" receive a --device 0
    ends 0 "$first"
    ends 0 "$pid"
    same in got
    same in out
    has err 'using the (cuda|soft) driver'
    has send.err 'using the (cuda|soft) driver'
    has_no_names
}

tool_takes_files_in_place_of_standard_input_and_output() {
    random 3000
    head -c 5000 /dev/zero >got
    exits 1 "$sennet" receive a got --timeout 0
    has_size got 5000 || fail "the file was emptied although there was no channel"
    start send /dev/null /dev/null "$sennet" send a in --shape 1000
    exits 1 "$sennet" receive a missing/got
    has err 'cannot create "missing/got": No such file'
    exits 0 "$sennet" receive a got
    ends 0 "$pid"
    same in got
    is_empty out

    start send in /dev/null "$sennet" send a - --shape 1000
    exits 0 "$sennet" receive a -
    ends 0 "$pid"
    same in out

    exits 1 "$sennet" send a 'no %s' --shape 4
    has err 'cannot open "no %s": No such file'
    exits 1 "$sennet" send a . --shape 4
    has err 'Is a directory'
}

tool_leaves_out_padding_for_any_strides() {
    start peer /dev/null wanted "$peer" scatter a
    exits 0 "$sennet" receive a --dense
    ends 0 "$pid"
    same wanted out
}

# `on_terminal` runs a command with a terminal for its standard error, and copies what appears there to its own.
tool_shows_progress_only_on_a_terminal() {
    need python3
    need_terminals
    mkfifo feed
    on_terminal='import os, sys
ours, theirs = os.openpty()
if os.fork():
    os.dup2(theirs, 2)
    os.execv(sys.argv[1], sys.argv[1:])
os.close(0), os.close(theirs)
while text := os.read(ours, 999):
    os.write(2, text)'
    start send feed /dev/null python3 -c "$on_terminal" "$sennet" send a --shape 4 --consumers 2
    producer=$pid
    exec 8>feed
    start shown /dev/null /dev/null python3 -c "$on_terminal" "$sennet" receive a --count 100000
    start quiet /dev/null /dev/null "$sennet" receive a
    eventually feed_until_shown
    exec 8>&-
    ends 0 "$producer"
    ends 0 "$pid"
    is_quiet quiet.err
}

feed_until_shown() {
    printf abcd >&8
    grep -Eq 'sent [0-9]+ frames?, [0-9.]+ k?B, at [0-9.]+ k?B/s' send.err &&
        grep -Eq 'received [0-9]+ frames?, [0-9.]+ k?B \([0-9]+%\), at' shown.err
}

tool_copes_with_non_blocking_pipes() {
    need python3
    random 3000000
    unblock='import os, sys; os.set_blocking(int(sys.argv[1]), False); os.execv(sys.argv[2], sys.argv[2:])'
    mkfifo feed drain
    start send feed /dev/null python3 -c "$unblock" 0 "$sennet" send a --shape 1000,1000
    producer=$pid
    start receive /dev/null drain python3 -c "$unblock" 1 "$sennet" receive a
    consumer=$pid
    start dribble in feed dd bs=997
    exits 0 dd bs=991 <drain
    ends 0 "$producer"
    ends 0 "$consumer"
    same in out
}

tool_passes_on_empty_input() {
    start send /dev/null /dev/null "$sennet" send a --shape 4
    exits 0 "$sennet" receive a
    ends 0 "$pid"
    is_empty out
}

tool_reports_a_short_last_frame() {
    random 2500
    start send in /dev/null "$sennet" send a --shape 1000
    exits 1 "$sennet" receive a
    ends 1 "$pid"
    head -c 2000 in | same - out
    has send.err 'frame 3, after 500 of its 1000 bytes'
    has err 'failed: .*500 of its 1000 bytes'
}

tool_ends_quietly_on_a_closed_pipe() {
    mkfifo drain
    start send /dev/zero /dev/null "$sennet" send a --shape 100000
    producer=$pid
    start receive /dev/null drain "$sennet" receive a
    exits 0 head -c 1 drain
    ends 0 "$pid"
    ends 0 "$producer"
    is_quiet receive.err
    is_quiet send.err
    has_no_names
}

tool_serves_consumers_that_come_and_go() {
    start send /dev/zero /dev/null "$sennet" send a --shape 100 --consumers 0
    for option in --device=0 --de=0 --d=0 --latest; do
        exits 0 "$sennet" receive a --count 3 $option
        has_size out 300 || fail "it should have stopped after three frames"
    done
}

tool_latest_consumer_skips_to_the_end() {
    mkfifo drain
    random 10000000
    start send in /dev/null "$sennet" send a --shape 500000
    producer=$pid
    start receive /dev/null drain "$sennet" receive a --latest
    exec 8<drain
    ends 0 "$producer" # Nothing has been read yet.
    exits 0 cat <&8
    ends 0 "$pid"
    [ "$(wc -c <out)" -lt 10000000 ] || fail "nothing was skipped"
    cmp in out 9500000 $(($(wc -c <out) - 500000)) || fail "the last frame is missing"
}

tool_stops_waiting_at_the_timeout() {
    exits 1 "$sennet" receive a --timeout 0.1s
    has err 'no producer has answered .* 100 ms'
    exits 1 "$sennet" send a --shape 4 --timeout 0.1 </dev/zero
    has err '0 of 1 consumers'
    has_no_names
}

tool_explains_a_name_that_is_taken_for_a_path() {
    for command in 'send --shape 4' 'receive --timeout 0.1'; do
        # shellcheck disable=SC2086 # $command has its options.
        exits 1 "$sennet" $command "$work/missing/topic" </dev/null
        has err 'slash.*[^/]topic'
    done
}

tool_says_why_it_waits_at_a_missing_folder() {
    random 8
    start receive /dev/null got "$sennet" receive "$work/late/topic"
    eventually grep -q 'waiting.*slash.*[^/]topic' receive.err
    mkdir late
    exits 0 "$sennet" send "$work/late/topic" --shape 4 <in
    ends 0 $pid
    same in got
}

tool_uses_the_chosen_device() {
    export SENNET_DRIVER=soft SENNET_SOFT_DEVICES=0,1
    random 400
    start send in /dev/null "$sennet" send a --shape 4 --device 1
    exits 1 env SENNET_SOFT_DEVICES=0 "$sennet" receive a
    has err GPU
    exits 0 env SENNET_SOFT_DEVICES=1 "$sennet" receive a
    ends 0 "$pid"
    same in out
}

"$1"
