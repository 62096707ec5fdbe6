#!/bin/sh
# Work queues and descriptions: send --queue, receive --worker, describe, and what ls shows of them.
# shellcheck source=tests/tool/common.sh
. "${0%/*}/common.sh"

# start_queue FRAME_SIZE OPTION...: sends the file `in`.
start_queue() {
    start send in /dev/null "$sennet" send a --queue --shape "$@"
    producer=$pid
}

# takes_the_rest FILE: a last worker adds to the file, which must then be the whole input.
takes_the_rest() {
    "$sennet" receive a --worker --timeout 60 >>"$1" 2>err || fail "the last worker failed"
    ends 0 "$producer"
    same in "$1"
}

tool_gives_each_frame_to_one_worker() {
    seq -f %07g 60 >in
    start_queue 8 --consumers 3
    workers=
    for file in 1 2 3; do
        start "worker$file" /dev/null /dev/null "$sennet" receive a "got$file" --worker
        workers="$workers $pid"
    done
    for process in $producer $workers; do ends 0 "$process"; done
    sort got1 got2 got3 >got
    same in got
    has_no_names
}

tool_queue_outlasts_a_worker_that_reaches_its_count() {
    need python3
    random 20
    start_queue 4 --max-deliveries 1 --consumers 1
    exits 0 "$sennet" receive a got --worker --count 2
    eventually lists '"waiting": 3, "finished": 2'
    exits 0 "$sennet" ls --json
    json 'j["channels"][0]["queue"] == dict(workers=0, waiting=3, finished=2, dropped=0, redelivered=0)'
    exits 1 "$sennet" receive a got --worker
    has err 'got is not empty'
    takes_the_rest got
}

tool_worker_hands_back_what_it_cannot_write() {
    random 12
    start_queue 4
    exits 1 "$sennet" receive a /dev/full --worker
    has err 'No space left'
    takes_the_rest got
}

tool_worker_leaves_only_whole_frames_in_a_full_file() {
    need prlimit
    random 3000
    start_fed_producer a --queue --shape 1000 --raw
    start worker /dev/null /dev/null "$sennet" receive a got --worker
    head -c 1000 in >&8
    eventually has_size got 1000
    prlimit --pid "$pid" --fsize=1500 # only now, since the software device keeps its memory in files too
    tail -c 2000 in >&8
    exec 8>&-
    ends 1 "$pid"
    has worker.err 'ulimit -f'
    has_size got 1000 || fail "part of a frame was left"
    takes_the_rest got
}

tool_worker_hands_back_what_a_pipe_has_not_delivered() {
    random 20
    start_queue 4
    "$sennet" receive a --worker 2>err | dd bs=1 count=6 >first 2>/dev/null
    head -c 4 first >got
    takes_the_rest got
}

tool_workers_take_turns_on_one_pipe() {
    for letter in a b c d e f; do head -c 299999 /dev/zero | tr '\0' $letter && echo; done >in
    start_queue 300000 --consumers 2
    { "$sennet" receive a --worker & "$sennet" receive a --worker; wait; } 2>err | sort >got
    ends 0 "$producer"
    same in got
}

tool_worker_stopped_by_a_signal_loses_nothing() {
    random 12
    start_queue 4
    mkfifo stuck
    exec 8<>stuck
    start worker /dev/null stuck "$sennet" receive a --worker
    eventually lists '"held": 1'
    kill -TERM "$pid"
    ends 143 "$pid"
    takes_the_rest got
}

tool_send_fails_if_frames_were_dropped() {
    random 12
    start_queue 4 --max-deliveries 1
    exits 1 "$sennet" receive a /dev/full --worker
    exits 0 "$sennet" receive a got --worker
    ends 1 "$producer"
    has send.err 'frame 1 was dropped'
    has send.err '1 of 3 frames were dropped'
    tail -c 8 in | same - got
}

tool_send_drains_a_queue_before_it_fails() {
    random 10
    exits 1 "$sennet" send a in --queue --shape 5 --timeout 0.2
    has err 'unfinished.*no worker'
    start_queue 4
    eventually lists '"waiting": 2'
    exits 1 "$sennet" receive a got --worker
    ends 1 "$producer"
    has send.err 'ended in frame 3'
    head -c 8 in | same - got
}

tool_workers_keep_off_each_others_files() {
    start_fed_producer a --queue
    start worker /dev/null /dev/null "$sennet" receive a got --worker
    eventually lists '"worker": true'
    exits 1 "$sennet" receive a ./got --worker
    has err "process $pid is writing to ./got"
    printf 1111 >&8
    eventually has_size got 4
    exits 1 "$sennet" receive a got
    has err "process $pid is writing to got"
    has_size got 4 || fail "the worker's frame is gone"
    exits 0 "$sennet" ls
    has out "^a +$producer +4 +8 +1 +[0-9.]+ +1 +0 +1 "
}

tool_names_the_cause_of_bad_usage_of_a_queue() {
    refuses 'add --queue' send a --shape 4 --max-deliveries 2
    refuses 'more than 255' send a --shape 4 --queue --max-deliveries 256
    refuses 'not both' receive a --worker --latest
    start_fed_producer a
    exits 1 "$sennet" receive a got --worker
    has err queue
}

tool_passes_a_description_on() {
    need python3
    random 65536
    start_fed_producer a --shape 2,3 --dtype bf16 --description in --media-type 'text/x; a="\%s"' --de 0
    eventually lists '"answering": true'
    export SENNET_DRIVER=none
    exits 0 "$sennet" describe a
    same in out
    exits 0 "$sennet" ls --json
    json '[j["channels"][0][k] for k in ("dtype", "shape", "description_size", "queue")] == ["bfloat16", [2, 3], 65536, None]'
    json 'j["channels"][0]["media_type"] == "text/x; a=\"\\%s\""'
    exits 0 "$sennet" ls
    has out ' - +bfloat16 +2x3 +text/x; a="\\%s"$'
}

tool_describes_only_what_it_knows() {
    need python3
    start_fed_producer a
    start known /dev/zero /dev/null "$sennet" send b --shape 5
    eventually lists '"frame_size": 4'
    eventually lists '"frame_size": 5'
    exits 0 "$sennet" ls --json
    json '[(c["dtype"], c["shape"], c["media_type"]) for c in j["channels"]] == [(None, None, None), ("uint8", [5], None)]'
    exits 1 "$sennet" describe a
    has err 'no description bytes'
}

tool_refuses_a_bad_description() {
    export SENNET_DRIVER=none
    random 65537
    for pair in 'in:too large' '/dev/zero:too large' 'missing:cannot open' '.:directory'; do
        exits 1 "$sennet" send a --shape 4 --description "${pair%:*}" </dev/null
        has err "${pair#*:}"
    done
    refuses 'both come from standard input' send a --shape 4 --description -
    refuses 'printable ASCII' send a --shape 4 --media-type "$(printf 'a\033[2J')"
    refuses 'more than 255' send a --shape 4 --media-type "$(printf %0256d 0)"
}

"$1"
