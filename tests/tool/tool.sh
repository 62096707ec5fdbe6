#!/bin/sh
# tool.sh CASE SENNET BUILD: runs one of the tool_ functions below, in a folder of its own.
set -eu
sennet=$2 build=$3 children=
work=$(mktemp -d /tmp/sn.XXXXXX)
cd "$work"
export SENNET_DIR="$work/n" LC_ALL=C
export ASAN_OPTIONS="exitcode=99:${ASAN_OPTIONS-}" # Its own 1 would pass for the tool's.
trap 'kill -KILL $children 2>/dev/null || :; rm -rf "$work"' EXIT

fail() {
    echo "failed: $*"
    tail -n 20 out err ./*.err 2>/dev/null | cat -v | cut -c -500
    exit 1
} >&2

# exits STATUS COMMAND...: its output goes to `out` and `err`.
exits() {
    wanted=$1 status=0
    shift
    "$@" >out 2>err || status=$?
    [ $status = "$wanted" ] || fail "status $status and not $wanted from $*"
}

# start LABEL INPUT OUTPUT COMMAND...: sets $pid. The child must not keep a case's own end of a FIFO, which is 8.
start() {
    label=$1 input=$2 output=$3
    shift 3
    "$@" 8>&- 2>"$label.err" <"$input" >"$output" &
    pid=$! children="$children $!"
}

# ends STATUS PID
ends() {
    status=0
    wait "$2" || status=$?
    children=$(for child in $children; do [ "$child" = "$2" ] || echo "$child"; done)
    [ $status = "$1" ] || fail "status $status and not $1 from process $2"
}

eventually() {
    deadline=$(($(date +%s) + 60))
    until "$@"; do
        [ "$(date +%s)" -lt $deadline ] || fail "never true: $*"
        sleep 0.02
    done
}

need() { command -v "$1" >/dev/null || { echo "skipped: there is no $1"; exit 77; }; }
has() { grep -Eq -- "$2" "$1" || fail "$1 lacks \"$2\""; }
same() { cmp "$1" "$2" || fail "$1 and $2 differ"; }
is_empty() { [ ! -s "$1" ] || fail "$1 is not empty"; }
is_quiet() { [ "$(grep -Ecv '^sennet: using the (cuda|soft) driver$' "$1")" = 0 ] || fail "$1 has a message"; }
has_no_names() { [ -z "$(ls -A "$SENNET_DIR")" ] || fail "names were left behind"; }
has_size() { [ -e "$1" ] && [ "$(wc -c <"$1")" -eq "$2" ]; }
lists() { "$sennet" ls --json | grep -Fq -- "$1"; }
random() { head -c "$1" /dev/urandom >in; }

# json EXPRESSION: it must be true of `j`, which is what `out` holds.
json() {
    python3 -c 'import json, sys; j = json.load(open("out", encoding="utf-8")); sys.exit(not eval(sys.argv[1]))' "($1)" ||
        fail "not true: $1"
}

# A producer of 4-byte frames that are written to descriptor 8.
start_fed_producer() {
    mkfifo feed
    start send feed /dev/null "$sennet" send --shape 4 "$@"
    producer=$pid
    exec 8>feed
}

# The same, with a consumer that has written two frames to `got`.
start_pair() {
    start_fed_producer a "$@"
    start receive /dev/null got "$sennet" receive a
    consumer=$pid
    eventually lists '"lag"'
    printf 11112222 >&8
    eventually has_size got 8
}

# fake_driver COMMAND: makes a libcuda.so.1 that hides any real one. An empty file cannot load, and a FIFO hangs.
fake_driver() {
    "$1" libcuda.so.1
    export SENNET_DRIVER=cuda LD_LIBRARY_PATH="$work${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
}

refuses() {
    cause=$1
    shift
    exits 2 "$sennet" "$@" </dev/null
    has err "$cause"
    is_empty out
}

tool_gives_help_and_version() {
    exits 0 "$sennet" --version
    has out '^sennet [0-9]+\.[0-9]+\.[0-9]+$'
    for command in info ls doctor send receive; do
        "$sennet" --help | has - "^  $command "
        exits 0 "$sennet" $command --help
        has out "^usage: sennet $command "
    done
}

tool_names_the_cause_of_bad_usage() {
    refuses usage
    refuses 'unknown command "%s%n"' %s%n
    refuses 'unexpected argument "x"' info x
    refuses 'unexpected argument "b"' receive a b
    refuses 'needs a channel' receive
    refuses 'unknown check "x"' doctor x
    refuses 'option.*latest' ls --latest
    refuses 'requires an argument' send a --shape
    refuses 'needs --shape' send a
    for shape in 0 4,0 -1 '' '4,' 4,,4 4x4 ' 4' 1.5; do
        refuses 'dimension of --shape must be a whole number' send a --shape "$shape"
    done
    refuses 'too large' send a --shape 99999999999999999999
    refuses overflows send a --shape 4294967296,4294967296
    refuses overflows send a --shape 4611686018427387904 --dtype float32
    refuses 'more than 8 dimensions' send a --shape 1,1,1,1,1,1,1,1,1
    refuses '"u8".* uint8, int8, .*float4_e2m1fn_x2' send a --shape 4 --dtype u8
    refuses 'more than 64' send a --shape 4 --consumers 65
    refuses '--slots must' send a --shape 4 --slots 0
    refuses '--count must' receive a --count 1k
    for seconds in -1 nan 1s '' 1.2.3 9999999; do
        refuses '--timeout must' receive a --timeout "$seconds"
    done
}

tool_writes_no_frames_to_a_terminal() {
    [ -e /dev/pts/ptmx ] || { echo "skipped: this system has no pseudo-terminals"; exit 77; }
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

tool_runs_from_a_moved_installation() {
    cmake --install "$build/cli" --prefix first >/dev/null
    mv first moved
    exits 0 moved/bin/sennet info
    has out '^device 0: '
}

tool_info_describes_each_device() {
    need python3
    exits 0 env -u SENNET_DRIVER "$sennet" info
    has out '^driver: (cuda|soft)'
    export SENNET_DRIVER=soft
    exits 0 env SENNET_SOFT_DEVICES=0,1 SENNET_SOFT_MEMORY=64 SENNET_SOFT_VERSION=12040 "$sennet" info --json
    json 'j["driver"] == "soft" and j["cuda_version"] == "12.4" and len({d["uuid"] for d in j["devices"]}) == 2'
    json '[(d["ordinal"], d["memory"]) for d in j["devices"]] == [(0, 64 << 20), (1, 64 << 20)]'
    exits 1 env SENNET_SOFT_DEVICES= "$sennet" info --json
    is_empty out
}

tool_ls_shows_rate_and_lag() {
    need python3
    start send /dev/zero /dev/null "$sennet" send busy --shape 3,5 --dtype float32 --consumers 0
    start_pair --slots 5
    kill -STOP "$consumer"
    eventually grep -q 'State:.T' "/proc/$consumer/status"
    printf 333344445555 >&8
    eventually lists '"published": 5, "frames_per_second": 0.0'
    eventually lists '"frame_size": 60'
    exits 0 env SENNET_DRIVER=none "$sennet" ls --json # That driver would fail, if it were started.
    json '[c["name"] for c in j["channels"]] == ["a", "busy"] and j["channels"][1]["frames_per_second"] > 0'
    json "[(c['process'], c['lag']) for c in j['channels'][0]['consumers']] == [($consumer, 3)]"
    exits 0 "$sennet" ls "$SENNET_DIR/a"
    has out "/a +$producer +4 +5 +5 +0.0 +1 +3$"
}

tool_ls_tells_stopped_from_dead() {
    start_fed_producer a
    eventually lists '"answering": true'
    kill -STOP "$producer"
    eventually lists '"answering": false'
    exits 0 "$sennet" ls --timeout 0.1
    has out '^a +not answering$'
    kill -KILL "$producer"
    ends 137 "$producer"
    exits 0 "$sennet" ls
    is_empty out
    exits 1 "$sennet" ls a
    has err 'no producer'
}

tool_keeps_odd_names_as_text() {
    need python3
    name=$(printf '"\\%%s%%n\303\251\377\355\240\200\300\257\342\202')
    start_fed_producer "$name"
    eventually lists '"answering": true'
    exits 0 "$sennet" ls --json
    json 'j["channels"][0]["name"] == "\"\\%s%n\xe9" + "\ufffd" * 8'
    exits 1 "$sennet" send "$name" --shape 4 </dev/null
    has err '%s%n.* still running'
}

tool_doctor_passes_every_route() {
    need python3
    exits 0 "$sennet" doctor --json
    json 'j["ok"] and j["driver"] in ("cuda", "soft") and [c["ok"] for c in j["checks"]] == [True] * 8'
    has_no_names
}

tool_doctor_blames_only_the_broken_routes() {
    export SENNET_DRIVER=soft
    while read -r call side routes; do
        exits 1 env SENNET_SOFT_HIDE="$call" "$sennet" doctor
        [ "$(awk '/^FAILED/ { print $2 }' out | xargs)" = "$routes" ] || fail "without $call, $routes should fail"
        has out "Why: in the $side, .*$call"
        has_no_names
    done <<END
cuMemImportFromShareableHandle importer virtual read-only growable channel
cuMemPoolExportPointer exporter pool
cuIpcOpenMemHandle importer legacy
cuIpcGetEventHandle exporter event
END
}

tool_doctor_explains_a_missing_driver() {
    need python3
    fake_driver touch
    exits 1 "$sennet" doctor --json
    json 'not j["ok"] and j["driver"] is None and j["checks"][0]["ok"]'
    json 'all("cannot load the NVIDIA driver" in c["error"] and "nvidia-smi" in c["remedy"] for c in j["checks"][1:])'
}

tool_doctor_explains_a_bad_folder() {
    need python3
    : >file
    exits 1 env SENNET_DIR="$work/file/$(printf '"\t%%s')" "$sennet" doctor --json names pool channel
    json '[c["ok"] for c in j["checks"]] == [False, True, False]'
    json '"file/\"\t%s" in j["checks"][0]["error"] and "SENNET_DIR" in j["checks"][0]["remedy"]'
}

tool_doctor_outlasts_a_hang() {
    fake_driver mkfifo
    exits 1 "$sennet" doctor --timeout 0.3 pool event
    [ "$(grep -c 'Why: it hung for 0.3 s' out)" = 2 ] || fail "both checks should hang"
}

# kill_children PID REPORT: succeeds once the report is whole.
kill_children() {
    pgrep -P "$1" | xargs -r kill -KILL 2>/dev/null
    grep -q 'checks failed' "$2"
}

tool_doctor_outlasts_a_crash() {
    need pgrep
    fake_driver mkfifo
    start doctor /dev/null out "$sennet" doctor pool event
    eventually kill_children "$pid" doctor.err
    ends 1 "$pid"
    [ "$(grep -c 'Why: the exporter died of signal 9' out)" = 2 ] || fail "both checks should crash"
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
    for option in --device=0 --latest; do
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

tool_stops_waiting_at_the_timeout() {
    exits 1 "$sennet" receive a --timeout 0.1
    has err 'no producer has answered .* 100 ms'
    exits 1 "$sennet" send a --shape 4 --timeout 0.1 </dev/zero
    has err '0 of 1 consumers'
    has_no_names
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
