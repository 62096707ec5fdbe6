#!/bin/sh
# Signals and resource limits.
# shellcheck disable=SC2119 source=tests/tool/common.sh
. "${0%/*}/common.sh"

tool_reports_a_killed_producer() {
    start_pair
    kill -KILL "$producer"
    ends 137 "$producer"
    ends 1 "$consumer"
    has got '^11112222$'
    has receive.err 'has died'
    exits 0 "$sennet" send a --shape 4 --consumers 0 </dev/null
}

tool_gives_up_its_name_on_a_signal() {
    start_pair
    kill -INT "$producer" # The shell made its background job ignore this, which must hold.
    kill -TERM "$producer"
    ends 143 "$producer"
    ends 1 "$consumer"
    has receive.err 'stopped by signal 15'
    is_quiet send.err
    has_no_names

    start send /dev/zero /dev/null env --default-signal=INT "$sennet" send a --shape 4
    eventually lists '"answering": true'
    kill -INT "$pid"
    ends 130 "$pid"
    is_quiet send.err
    has_no_names
}

tool_send_ends_its_channel_as_the_first_process() {
    start_first /dev/null send a # It waits for a .npy header.
    stops_first INT 130

    start_first /dev/null send a --shape 4 # It waits for a consumer.
    eventually lists '"answering": true'
    stops_first HUP 129
    has_no_names

    start receive /dev/null got "$sennet" receive a
    consumer=$pid
    start_first /dev/null send a --shape 4 # It waits for the rest of a frame.
    printf 111122 >&8
    eventually has_size got 4
    stops_first TERM 143
    ends 1 "$consumer"
    has receive.err 'stopped by signal 15'
    has_no_names
}

tool_receive_ends_as_the_first_process() {
    start_first /dev/null receive a # It waits for a producer.
    stops_first INT 130

    mkfifo unread
    start_first /dev/null receive a unread # It waits to open its output.
    stops_first HUP 129

    start send /dev/zero /dev/null "$sennet" send a --shape 1000000
    producer=$pid
    start_first feed receive a # Nobody reads `feed`, so it waits to write.
    eventually lists '"published": 9'
    stops_first TERM 143
    ends 0 "$producer"
}

tool_ends_as_the_first_process_while_the_driver_hangs() {
    fake_driver mkfifo
    for command in info doctor 'send a --shape 4 --raw' 'receive a'; do
        # shellcheck disable=SC2086 # $command has its arguments.
        start_first /dev/null $command
        stops_first TERM 143
    done
}

tool_receive_finishes_its_frame_on_a_signal() {
    mkfifo drain
    start send /dev/zero /dev/null "$sennet" send a --shape 300000
    start receive /dev/null drain "$sennet" receive a
    exec 8<drain
    dd bs=1 count=1 <&8 >got 2>/dev/null
    kill -TERM "$pid"
    cat <&8 >>got
    ends 143 "$pid"
    [ $(($(wc -c <got) % 300000)) = 0 ] || fail "the output ends inside a frame"
}

# limited OPTION VALUE ARGUMENT...: runs the tool under a soft limit.
limited() (
    # shellcheck disable=SC3045 # Every sh on Linux has these options.
    ulimit -S "$1" "$2"
    shift 2
    exec "$sennet" "$@"
)

tool_names_the_limit_on_file_size() {
    start send /dev/zero /dev/null "$sennet" send a --shape 1000000 --consumers 0
    exits 1 limited -f 20000 receive a got
    has err 'cannot write to got: .*ulimit -f'
}

tool_names_the_limit_on_processor_time() {
    export SENNET_DRIVER=soft # Starting a GPU can take a second of processor time by itself.
    exits 1 limited -t 1 send a /dev/zero --shape 1000000 --consumers 0
    has err 'ulimit -t'
    has_no_names
}

tool_names_the_limit_on_open_files() {
    export SENNET_DRIVER=soft
    random 4
    start send /dev/zero /dev/null "$sennet" send a --shape 4 --consumers 0
    eventually lists '"answering": true'
    for command in 'send b in --shape 4 --consumers 0' 'receive a got --count 1' 'doctor names virtual channel' 'ls a'; do
        limit=6 # The sanitizers need a few descriptors to start.
        # shellcheck disable=SC2086 # $command has its arguments.
        until limited -n $limit $command >out 2>&1; do
            has out 'ulimit -n'
            limit=$((limit + 1))
        done
    done
}

"$1"
