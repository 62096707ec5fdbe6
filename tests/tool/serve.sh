#!/bin/sh
# The store's server: in the foreground, detached, under systemd and in a container.
# shellcheck disable=SC2119 source=tests/tool/common.sh
. "${0%/*}/common.sh"

tool_store_serves_until_a_signal() {
    # shellcheck disable=SC3045 # Every sh on Linux has these options.
    ulimit -S -n 64 && most=$(ulimit -H -n)
    start_server
    has "/proc/$server/limits" "^Max open files +$most +$most "
    exits 1 "$sennet" store serve
    has err 'still running'
    kill -TERM "$server"
    ends 143 "$server"
    [ "$(cat serve.err)" = "sennet: serving \"store\" as process $server" ] || fail "the server said more"
    has_no_names
}

tool_store_ends_as_the_first_process() {
    start_first /dev/null store serve
    exits 0 "$sennet" store ls --timeout 60
    stops_first TERM 143
    has_no_names
}

tool_store_fails_once_its_name_is_lost() {
    mkdir folder
    start_server --name folder/store
    mv folder moved
    ends 1 "$server"
    has serve.err 'name is lost'
}

tool_store_detaches_from_everything() {
    checkpoint model.safetensors w
    # The pipeline ends only once the server has closed each copy of the pipe.
    (trap '' TERM && SENNET_DIR=n exec "$sennet" store serve --detach 2>&1 7>&1 8<model.safetensors) | cat >said
    adopt said
    [ "$(readlink "/proc/$server/cwd")" = / ] || fail "the server keeps its working folder"
    [ "$(cut -d ' ' -f 6,7 "/proc/$server/stat")" = "$server 0" ] || fail "the server has no session of its own"
    ! readlink "/proc/$server/fd/"* | grep -E 'pipe:|safetensors' || fail "the server has its caller's descriptors"
    exits 0 "$sennet" store load a model.safetensors
    exits 0 "$sennet" store rm a
    exits 1 "$sennet" store serve --detach
    has err 'still running'
    kill "$server"
    eventually is_unserved
    eventually rmdir "$SENNET_DIR" 2>/dev/null

    : >file
    exits 1 env SENNET_DIR="$work/file" "$sennet" store serve --detach
    has err 'file.*Not a directory'
}

tool_store_takes_sizes_as_people_write_them() {
    while IFS=: read -r bytes number unit; do
        exits 0 "$sennet" store serve --max-bytes "$number" ${unit:+"$unit"} --detach --name "$bytes"
        adopt err
        "$sennet" store ls --json --name "$bytes" | has - "\"max_bytes\": $bytes}"
    done <<'END'
85899345920:80G
80000000000:80gb
1610612736:1.5GiB
536870912:.5Gi
500000000:500 MB
501000000:501:MB
4100000000: 4.1 GB
2199023255552:2t
3000000:3000000
0:0
END
}

tool_store_admits_a_group() {
    for group in "$(id -g)" "$(id -gn 2>/dev/null || :)"; do
        start_server --group "$group"
        [ "$(stat -c '%a %g' "$SENNET_DIR/store")" = "660 $(id -g)" ] || fail "the socket is not the group's"
        kill "$server"
        ends 143 "$server"
        rm serve.err
    done
}

# The unit's own command is run, with this test as the service manager. It listens at a path, or an abstract address.
tool_store_tells_systemd_when_it_is_ready() {
    need python3
    command=$(sed -n "s|^ExecStart=[^ ]*||; T; s|--group [a-z]*|--group $(id -g)|p" "$build/manual/store.4.ini")
    for address in "$work/notify" "@$work"; do
        # shellcheck disable=SC2086 # $command is the arguments.
        exits 0 env NOTIFY_SOCKET="$address" python3 -c 'import os, socket, subprocess, sys
manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
manager.bind(os.environ["NOTIFY_SOCKET"].replace("@", "\0"))
manager.settimeout(60)
with subprocess.Popen(sys.argv[1:]) as server:
    try:
        assert manager.recv(99) == b"READY=1"
        subprocess.run([sys.argv[1], "store", "ls"], check=True)
    finally:
        server.terminate()' "$sennet" $command
        has out 'limit 64.4 GB'
    done
}

tool_store_has_a_valid_unit_in_the_manual() {
    need systemd-analyze
    sed "s|/usr/local/bin/sennet|$sennet|" "$build/manual/store.4.ini" >sennet-store.service
    exits 0 systemd-analyze verify ./sennet-store.service
    ! grep sennet-store out err || fail "the unit has a fault"
}

# Stands in for `docker run`. The command gets PID, IPC and network namespaces of its own. It has a driver only with
# --gpus, and reaches the test's files only through -v.
docker() {
    shift
    mounts='' settings=SENNET_DIR=/nonexistent driver=none detaches=false
    while [ "$1" != my-image ]; do
        case $1 in
        -d) detaches=true ;;
        -e) settings="$settings $2" ;;
        -v) mounts="$mounts; s|${2#*:}|$work/${2%%:*}|g" ;;
        --gpus) driver=${SENNET_DRIVER:-auto} ;;
        esac
        shift
    done
    shift 2
    # shellcheck disable=SC2046,SC2086 # These are lists of words.
    set -- $unshare --ipc --net env $(echo "$settings SENNET_DRIVER=$driver SENNET $*" | sed "$mounts; s|SENNET |$sennet |")
    if $detaches; then start container /dev/null /dev/null "$@"; else "$@"; fi
}

tool_store_runs_in_containers_as_in_the_manual() {
    need_namespaces
    $unshare --ipc --net true 2>/dev/null || { echo 'skipped: this system has no network namespaces'; exit 77; }
    mkdir t5-small
    checkpoint t5-small/model.safetensors w
    # shellcheck source=/dev/null
    . "$build/manual/store.5.sh" >out 2>err
    export SENNET_DIR="$work/sennet"
    start hold /dev/null /dev/null "$peer" hold t5
    eventually store_lists '"holders": [0]'
    exits 0 "$sennet" store ls
    has out ' \? +t5$'
    exits 0 "$sennet" store save t5 saved.safetensors
    ends_alike saved.safetensors t5-small/model.safetensors 24
}

"$1"
