# shellcheck shell=sh disable=SC2034 # The scripts that include this file use its variables.
# What the scripts here share. `SCRIPT CASE SENNET BUILD` runs one tool_ function of a script, in a folder of its own.
set -eu
sennet=$2 build=$3 peer=$3/tests/tool_peer children=
work=$(mktemp -d /tmp/sn.XXXXXX)
cd "$work"
export SENNET_DIR="$work/n" LC_ALL=C
export ASAN_OPTIONS="exitcode=99:${ASAN_OPTIONS-}" # ASan's default of 1 would pass for the tool's own failure.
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

# start LABEL INPUT OUTPUT COMMAND...: sets $pid. Descriptor 8 is closed, since it is the test's own end of a FIFO.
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
need_terminals() { [ -e /dev/pts/ptmx ] || { echo "skipped: this system has no pseudo-terminals"; exit 77; }; }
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

# arrives PARTS SEND_ARGUMENT...: sends standard input, or a file. The frames go to `got`, and their parts must be
# described as PARTS, such as "uint8 4 3;uint8 4 3;" for two frames.
arrives() {
    parts=$1
    shift
    start peer /dev/null got "$peer" describe a
    exits 0 "$sennet" send a --timeout 60 "$@"
    ends 0 "$pid"
    [ "$(cat peer.err)" = "$parts" ] || fail "send $* gave \"$(cat peer.err)\" and not \"$parts\""
}

# Sets $unshare to a command that runs another as process 1 of a PID namespace.
need_namespaces() {
    unshare='unshare --pid --fork --kill-child'
    $unshare true 2>/dev/null || unshare="$unshare --map-root-user"
    $unshare true 2>/dev/null || { echo 'skipped: this system has no PID namespaces'; exit 77; }
    # A GPU's driver needs a /proc that matches the namespace, which some containers do not allow.
    $unshare --mount-proc true 2>/dev/null && unshare="$unshare --mount-proc"
}

# start_first OUTPUT ARGUMENT...: starts the tool as process 1 of a PID namespace, with `feed` as its input. This sets
# $first, and waits until that process sleeps.
start_first() {
    need pgrep
    output=$1
    shift
    need_namespaces
    [ -p feed ] || { mkfifo feed && exec 8<>feed; }
    # shellcheck disable=SC2086 # $unshare is a command and its options.
    start first feed "$output" $unshare env --default-signal "$sennet" "$@"
    eventually find_first
}

find_first() { first=$(pgrep -x -P "$pid" sennet) && grep -q 'State:.S' "/proc/$first/status"; }
has_gone_after() { ! kill "-$1" "$first" 2>/dev/null; }

# stops_first SIGNAL STATUS: the signal is repeated, since process 1 misses any that comes before its handler is set.
stops_first() {
    eventually has_gone_after "$1"
    ends "$2" "$pid"
}

# checkpoint FILE NAME...: writes a safetensors file with random float32 tensors of 2 x 3.
checkpoint() {
    need python3
    python3 -c 'import json, os, sys
names = sys.argv[2:]
header = json.dumps({name: {"dtype": "F32", "shape": [2, 3], "data_offsets": [24 * i, 24 * i + 24]}
                     for i, name in enumerate(names)}).encode()
open(sys.argv[1], "wb").write(len(header).to_bytes(8, "little") + header + os.urandom(24 * len(names)))' "$@"
}

# start_server OPTION...: serves the default store, with a driver that would fail if it were started. This sets $server.
start_server() {
    start serve /dev/null /dev/null env SENNET_DRIVER=none "$sennet" store serve "$@"
    server=$pid
    eventually grep -qs serving serve.err
}

# adopt FILE: sets $server to the detached server that announced itself there, which then ends with the test.
adopt() {
    server=$(sed -n 's/.*stop it with .kill \([0-9]*\).$/\1/p' "$1")
    [ -n "$server" ] || fail "$1 does not say how to stop the server"
    children="$children $server"
}

ends_alike() { [ "$(tail -c "$3" "$1" | cksum)" = "$(tail -c "$3" "$2" | cksum)" ] || fail "$1 and $2 end differently"; }
store_lists() { "$sennet" store ls --json | grep -Fq -- "$1"; }
is_unserved() { [ ! -e "$SENNET_DIR/store" ]; }
