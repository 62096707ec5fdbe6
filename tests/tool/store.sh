#!/bin/sh
# The clients of a store: load, save, ls, park and rm.
# shellcheck disable=SC2119 source=tests/tool/common.sh
. "${0%/*}/common.sh"

# The listing gets a driver that would fail, if it were started.
list() { exits 0 env SENNET_DRIVER=none "$sennet" store ls "$@"; }

tool_store_follows_the_manual() {
    mkdir t5-small t5-tuned
    checkpoint t5-small/model.safetensors a b
    checkpoint t5-tuned/model.safetensors a b
    PATH="${sennet%/*}:$PATH" sh -e "$build/manual/store.1.sh" >out 2>err && status=0 || status=$?
    adopt err
    [ "$status" = 0 ] || fail "the manual's commands failed"
    [ "$(grep -Eo 'read from|already current' out | xargs)" = 'read from already current read from' ] ||
        fail "only the first and last loads should read"
    exits 0 "$sennet" store save t5 saved.safetensors
    has out '^"t5" was saved: version [0-9]+, 2 tensors, 48 B$'
    ends_alike saved.safetensors t5-tuned/model.safetensors 48
}

tool_store_lists_versions_and_holders() {
    checkpoint m.safetensors w
    start_server
    list --json
    json "j['entries'] == [] and j['process'] == $server"
    exits 0 "$sennet" store load a m.safetensors
    start hold /dev/null /dev/null "$peer" hold a
    eventually store_lists "[$pid]"
    checkpoint m.safetensors w
    exits 0 "$sennet" store load a m.safetensors --json
    json 'j["key"] == "a" and j["read"] and j["tensor_count"] == 1 and j["size"] == 24'
    eventually store_lists '"holders": []'
    uuid=$("$sennet" info | grep -Eo -m 1 'GPU-[-0-9a-f]{36}')
    list a --json
    json "[(e['state'], e['holders'], e['device']) for e in j['entries']] == [('old', [$pid], '$uuid'), ('current', [], '$uuid')]"
    json 'j["entries"][0]["version"] < j["entries"][1]["version"] == j["current"]["version"]'
    json 'j["current"]["tensors"] == [{"name": "w", "dtype": "float32", "shape": [2, 3], "size": 24}]'
    list a
    has out "^ *[0-9]+  old +2.1 MB  GPU-[0-9a-f]{8}  $pid +a$"
    has out '^float32 +\[2, 3\] +24 B  w$'
    exits 0 "$sennet" store rm a
    list
    has out '^0 keys: 2.1 MB on GPUs'
    for command in 'ls b' 'rm b' 'park b' 'save b b.safetensors'; do
        # shellcheck disable=SC2086 # $command has its arguments.
        exits 1 "$sennet" store $command
        has err 'no key "b"'
        is_empty out
    done
    kill "$server"
    ends 143 "$server"
    has_no_names # A removed key needs no journal, though it is still held.
}

tool_store_park_says_when_holders_keep_the_memory() {
    checkpoint m.safetensors w
    start_server
    exits 0 "$sennet" store load a m.safetensors
    exits 0 "$sennet" store load b m.safetensors
    start hold /dev/null /dev/null "$peer" hold a
    eventually store_lists "[$pid]"
    exits 0 "$sennet" store park a
    has err '"a" is parked, but 2.1 MB stays on the GPU until 1 holder lets go'
    exits 0 "$sennet" store park b
    ! grep parked err || fail "nobody holds b"
}

tool_store_parks_to_stay_under_its_limit() {
    checkpoint m.safetensors w
    start_server --max-bytes 3M
    exits 0 "$sennet" store load a m.safetensors
    exits 1 "$sennet" store load b m.safetensors
    has err 'limit of 3145728.*"a"'
    exits 0 "$sennet" store park a
    eventually store_lists '"device_bytes": 0'
    list a --json
    json 'j["entries"][0]["state"] == "parked" and "current" not in j and j["parked_bytes"] > 0'
    exits 0 "$sennet" store load b m.safetensors
    exits 0 "$sennet" store rm b
    eventually store_lists '"device_bytes": 0'
    exits 0 "$sennet" store save a saved.safetensors
    ends_alike saved.safetensors m.safetensors 24
}

tool_store_loads_what_its_options_choose() {
    export SENNET_DRIVER=soft SENNET_SOFT_DEVICES=0,1
    checkpoint m.safetensors encoder.w encoder.bias decoder.w head
    start_server
    exits 0 "$sennet" store load a m.safetensors --include 'encoder.*' --include head --exclude '*.bias' --device 1
    exits 1 "$sennet" store load a m.safetensors --include head --include encoder --device 1
    has err '"encoder" matches no tensor'
    exits 1 "$sennet" store load a m.safetensors --exclude '*' --device 1
    has err 'leaves no tensor'
    uuid=$("$sennet" info | grep -Eo 'GPU-[-0-9a-f]{36}' | tail -n 1)
    list a --json
    json "[t['name'] for t in j['current']['tensors']] == ['encoder.w', 'head'] and j['entries'][0]['device'] == '$uuid'"
    exits 0 "$sennet" store load a m.safetensors --exclude bais --device 1
    has err '"bais" matches no tensor'
    has out 'read from its files: .* 4 tensors'
}

tool_store_keeps_its_key_after_a_wrong_file() {
    checkpoint m.safetensors w
    head -c -1 m.safetensors >cut.safetensors
    start_server
    exits 0 "$sennet" store load a m.safetensors
    exits 1 "$sennet" store load a cut.safetensors
    has err 'cut short'
    exits 1 "$sennet" store load a org/model
    has err 'no file or folder "org/model".* download'
    ln -s ../blobs/1 link.safetensors
    exits 1 "$sennet" store load a link.safetensors
    has err 'symbolic link to "../blobs/1", which is missing'
    exits 1 "$sennet" store load m.safetensors a
    has err 'the key comes first'
    exits 0 "$sennet" store load a m.safetensors
    has out 'already current'
}

tool_store_keeps_keys_as_text() {
    key=$(printf -- '-../a "b\\%%n\303\251\033[2J\302\233\342\200\256\n.')
    shown='"-../a \"b\\%n'$(printf '\303\251')'\u001b[2J\u009b\u202e\u000a."'
    checkpoint m.safetensors "$(printf 'w\033[2J')"
    start_server
    for command in load save ls park rm; do
        case $command in load | save) set -- m.safetensors ;; *) set -- ;; esac
        exits 0 "$sennet" store $command -- "$key" "$@"
        case $command in load | save | ls) grep -Fq -- "$shown" out || fail "$command does not show the key" ;; esac
        ! grep -q '[[:cntrl:]]' out err || fail "$command prints a control character"
        [ $command != load ] || list --json
        [ $command != load ] || json 'j["entries"][0]["key"] == "-../a \"b\\%n\xe9\x1b[2J\x9b\u202e\n."'
    done
    for command in ls rm; do
        exits 1 "$sennet" store $command -- "$key"
        grep -Fq -- "$shown" err || fail "$command does not show the missing key"
    done
}

tool_store_says_how_to_start_a_server() {
    fake_driver mkfifo # It would hang, if it were started first.
    for command in 'load a b' 'save a b' ls 'park a' 'rm a'; do
        # shellcheck disable=SC2086 # $command has its arguments.
        exits 1 "$sennet" store $command
        has err 'no store at .*/n/store; start one with .sennet store serve.$'
    done
    exits 1 "$sennet" store ls --name org/model
    has err 'give it this --name.* write "org.model"'
    start ls /dev/null out "$sennet" store ls --timeout 60
    waiter=$pid
    start_server
    ends 0 "$waiter"
}

# TEXT COMMAND...: gives the command a terminal as its standard error. Once TEXT appears there, the terminal stops as
# after Ctrl-S, so the next write waits.
on_terminal='import contextlib, os, sys, termios
ours, theirs = os.openpty()
if os.fork():
    os.dup2(theirs, 2)
    os.execvp(sys.argv[2], sys.argv[2:])
path = os.ttyname(theirs)
os.close(theirs)
with contextlib.suppress(OSError):
    for line in open(ours, "rb"):
        if sys.argv[1].encode() in line:
            with open(os.open(path, os.O_RDONLY | os.O_NOCTTY)) as terminal:
                termios.tcflow(terminal, termios.TCOOFF)
        os.write(2, line)'

tool_store_shows_a_bar_only_on_a_terminal() {
    need_terminals
    checkpoint m.safetensors w
    start_server
    for command in load save; do
        exits 0 python3 -c "$on_terminal" never "$sennet" store $command a m.safetensors
        mv err $command.err
        eventually grep -Eq 'ing \[ {24}\]   0% of 24 B.*ing \[#{24}\] 100% of 24 B' $command.err
        exits 0 "$sennet" store $command a m.safetensors
        is_quiet err
    done
}

tool_store_stops_a_load_on_a_signal() {
    need_terminals
    checkpoint m.safetensors w
    start_server
    start make /dev/null /dev/null "$peer" make a
    maker=$pid
    eventually store_lists '"making"'
    start load /dev/null /dev/null python3 -c "$on_terminal" waiting \
        env --default-signal=INT "$sennet" store load a m.safetensors
    eventually grep -qs "waiting: .*$maker" load.err
    kill -KILL "$maker"
    eventually store_lists "[$pid]"
    kill -INT "$pid"
    ends 130 "$pid"
    exits 0 "$sennet" store load a m.safetensors
    has out 'read from its files'
}

tool_store_stops_a_save_on_a_signal() {
    need_terminals
    checkpoint m.safetensors w
    start_server
    mkdir folder
    echo old >folder/saved
    start save /dev/null /dev/null python3 -c "$on_terminal" driver "$sennet" store save a folder/saved --timeout 60
    eventually grep -qs driver save.err
    exits 0 "$sennet" store load a m.safetensors
    eventually store_lists "[$pid]"
    kill -TERM "$pid"
    ends 143 "$pid"
    [ "$(ls -A folder) $(cat folder/saved)" = 'saved old' ] || fail "the save has left something"
}

"$1"
