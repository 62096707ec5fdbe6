#!/bin/sh
# The commands that look at a machine: info, ls and doctor.
# shellcheck disable=SC2119 source=tests/tool/common.sh
. "${0%/*}/common.sh"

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
    has out "/a +$producer +4 +5 +5 +0.0 +1 +3 +- +- +- +-$"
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
    json 'j["ok"] and j["driver"] in ("cuda", "soft") and [c["ok"] for c in j["checks"]] == [True] * 9'
    has_no_names
}

tool_works_with_a_long_tmpdir() {
    TMPDIR=$work/$(printf %0200d 0)
    mkdir "$TMPDIR"
    export TMPDIR
    exits 0 "$sennet" doctor
}

tool_doctor_blames_only_the_broken_routes() {
    export SENNET_DRIVER=soft
    while read -r call side routes; do
        exits 1 env SENNET_SOFT_HIDE="$call" "$sennet" doctor
        [ "$(awk '/^FAILED/ { print $2 }' out | xargs)" = "$routes" ] || fail "without $call, $routes should fail"
        has out "Why: in the $side, .*$call"
        has_no_names
    done <<END
cuMemImportFromShareableHandle importer virtual read-only growable channel store
cuMemPoolExportPointer exporter pool
cuIpcOpenMemHandle importer legacy
cuIpcGetEventHandle exporter event
END
}

tool_doctor_does_not_blame_a_device_for_what_it_lacks() {
    need python3
    export SENNET_DRIVER=soft
    for pair in vgpu:pool jetson:legacy; do
        export SENNET_SOFT_MACHINE="${pair%:*}"
        exits 0 "$sennet" doctor --json
        json "j['ok'] and [(c['name'], c['absent']) for c in j['checks'] if not c['ok']] == [('${pair#*:}', True)]"
        exits 1 "$sennet" doctor "${pair#*:}"
        has out "^absent +${pair#*:} "
    done
}

tool_tells_a_store_from_a_channel() {
    start_server
    exits 0 "$sennet" ls
    is_empty out
    exits 0 "$sennet" doctor store
    for command in 'ls store' 'receive store got'; do
        # shellcheck disable=SC2086 # $command has its arguments.
        exits 1 "$sennet" $command
        has err 'it is a store'
    done
    start_fed_producer a
    eventually lists '"answering": true'
    exits 1 "$sennet" store ls --name a
    has err 'a channel, not a store'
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

"$1"
