#!/bin/sh
# sennet top. The driver "none" would fail if it were started, and a FIFO for a driver would hang.
# shellcheck disable=SC2119 source=tests/tool/common.sh
here=$(cd "${0%/*}" && pwd)
. "$here/common.sh"

top_shows() { SENNET_DRIVER=none "$sennet" top >out 2>err && grep -Eq -- "$1" out; }

# on_terminal FUNCTION ARGUMENT...: runs a function of terminal.py.
on_terminal() {
    need python3
    need_terminals
    python3 "$here/terminal.py" "$sennet" "$@" || fail "$1"
}

tool_top_names_who_holds_the_producer_back() {
    start_pair --slots 3 --dtype uint8 --media-type a/b
    top_shows "^a +$producer +0.0 +0 +0 +- +[0-9.]+[mu]?s +nobody +[0-9.]+ .B +0 +- +uint8 +4 +a/b$" || fail "no row"
    kill -STOP "$consumer"
    eventually grep -q 'State:.T' "/proc/$consumer/status"
    printf 333344445555 >&8
    eventually top_shows "^a +$producer +0.0 +3 .* $consumer "
    has out "^  consumer +$consumer +0.0 +3 +0 .* this one"
}

tool_top_shows_a_queue_with_no_worker() {
    start_fed_producer a --queue
    printf 11112222 >&8
    exits 1 "$sennet" receive a /dev/full --worker
    eventually top_shows "^a +$producer +0.0 +2 +0 +1 .* no worker +[0-9.]+ .B +0 +0 "
    start worker /dev/null got "$sennet" receive a --worker
    eventually top_shows "^  worker +$pid +0.0 +0 +0 +1 "
}

tool_top_prints_once_and_never_starts_cuda() {
    start busy /dev/zero /dev/null "$sennet" send busy --shape 4 --consumers 0
    start_server --name weights
    eventually lists '"answering": true'
    fake_driver mkfifo
    exits 0 timeout 30 "$sennet" top
    has out "^busy +[0-9]+ +[1-9]"
    has out "^weights +0 keys: .* process $server.$"
    ! grep -q "$(printf '\033')" out || fail "an escape was printed"
    exits 0 timeout 30 "$sennet" top weights
    has out '^weights +0 keys'
}

tool_top_tells_stopped_from_dead() {
    start_server
    start_fed_producer a
    eventually lists '"answering": true'
    kill -STOP "$producer" "$server"
    eventually top_shows '^a +not answering$'
    has out '^store +not answering$'
    kill -KILL "$producer" "$server"
    ends 137 "$producer"
    ends 137 "$server"
    top_shows '^No channel or store' || fail "the dead are shown"
    exits 1 "$sennet" top a
    has out '^a +not running$'
}

tool_top_and_ls_keep_names_as_text() {
    start_fed_producer "$(printf 'a\302\2332J\177\233%%s')"
    eventually lists '"answering": true'
    for command in top ls; do
        exits 0 "$sennet" $command
        has out 'a\\u009b2J\\u007f\\x9b%s'
    done
}

tool_top_restores_the_terminal() { on_terminal restores; }
tool_top_fits_the_window() { on_terminal fits; }
tool_top_survives_being_suspended() { on_terminal suspends; }
tool_top_goes_on_past_stopped_and_restarted_producers() { on_terminal goes_on; }
tool_describe_keeps_escapes_from_a_terminal() { on_terminal describes; }
tool_says_on_a_terminal_what_it_waits_for() { on_terminal waits; }

"$1"
