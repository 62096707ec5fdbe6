#!/bin/sh
# .npy input, with headers that are written here so that they can be wrong. with_numpy.py has files from NumPy itself.
# shellcheck source=tests/tool/common.sh
. "${0%/*}/common.sh"

# header TEXT: prints a header of version 1.
header() { printf '\223NUMPY\001\000\166\000%-117s\n' "$1"; }

# npy TYPE SHAPE DATA [FORTRAN_ORDER]: prints a whole file.
npy() {
    header "{'descr': '$1', 'fortran_order': ${4-False}, 'shape': ($2), }"
    printf %s "$3"
}

# rejects CAUSE [OPTION...]: sending the file `in` fails, whether by name or through a pipe.
rejects() {
    cause=$1
    shift
    exits 1 "$sennet" send a in --consumers 0 "$@"
    has err "$cause"
    exits 1 sh -c 'cat in | "$@"' sh "$sennet" send a --consumers 0 "$@"
    has err "$cause"
}

tool_sends_an_array_with_its_own_shape_and_type() {
    npy '<f2' '3, 2' aabbccddeeff >in
    arrives 'float16 3 2;' in
    has got '^aabbccddeeff$'
    arrives 'float16 3 2;' --shape 3x2 --dtype half <in
    has got '^aabbccddeeff$'
    npy '<i4' '' abcd >in
    arrives 'int32;' in
    { header '{"shape":(2L,1L),"fortran_order":False,"descr":"|b1"}' && printf ab; } >in
    arrives 'bool 2 1;' in
    npy '<V2' '2,' aabb >in
    arrives 'bfloat16 2;' in --dtype bf16
}

tool_sends_a_stack_of_frames() {
    npy '<u2' '3, 1, 2' aabbccddeeff >in
    arrives 'uint16 2;uint16 2;uint16 2;' in --shape 2
    has got '^aabbccddeeff$'
    { npy '|u1' '0, 2' '' && npy '|u1' '2, 2' abcd && npy '|u1' '2,' ef; } >in
    arrives 'uint8 2;uint8 2;uint8 2;' in --shape 2
    has got '^abcdef$'
}

tool_converts_fortran_order_and_big_endian_arrays() {
    npy '>u2' '2, 3' aAdDbBeEcCfF True >in
    arrives 'uint16 2 3;' in
    has got '^AaBbCcDdEeFf$'
    arrives 'uint16 3;uint16 3;' in --shape 3
    has got '^AaBbCcDdEeFf$'
    npy '>c8' '1,' 12345678 >in
    arrives 'complex64 1;' in
    has got '^43218765$'
}

tool_names_what_is_wrong_with_an_array() {
    npy '<f2' '3, 2' aabbccddeeff >in
    rejects 'shape \(3, 2\), but --shape is \(3,\)' --shape 3
    rejects 'shape \(3, 2\), but --shape is \(1, 3, 2\)' --shape 1,3,2
    rejects 'holds float16, but --dtype is int16' --dtype int16
    npy '|u1' '2,' ef >>in
    rejects 'differ: .* float16 \(3, 2\), .* uint8 \(2,\)'
    while IFS=: read -r type shape data cause; do
        npy "$type" "$shape" "$data" >in
        rejects "$cause"
    done <<'END'
|u1:4,:abc:truncated: .* 3 of its 4 bytes
|u1:4,::truncated: .* 0 of its 4 bytes
|u1:4,:abcde:goes on after the end
|u1:4, 0::is empty, with shape \(4, 0\)
|u1:1, 1, 1, 1, 1, 1, 1, 1, 1:a:9 dimensions
<f8:99999999999999999999999,::too large
|u1:-1,::malformed
|O:1,::pickled Python objects
<U3:1,::strings \(<U3\)
<M8[ns]:1,::dates
<f16:1,::unsupported type \(<f16\)
:1,::unsupported type
>f+2305843009213693956:1,:abcd:unsupported type
<V2:1,:ab:2-byte elements .* --dtype
END
}

tool_names_what_is_wrong_with_a_header() {
    header "{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': (1,), }" >in
    rejects 'structured type'
    for text in '' '{' "{'descr': '|u1', 'shape': (1,)}" "{'descr': '|u1', 'fortran_order': 0, 'shape': (1,)}" \
        "{'descr': '|u1', 'fortran_order': False, 'shape': (1,)} x" "{'descr': '|u1" "{'other': 1}"; do
        header "$text" >in
        rejects 'header of .* is malformed'
    done
    for size in 6 9 127; do
        npy '|u1' 1, a | head -c $size >in
        rejects 'ends inside a .npy header' --shape 1
    done
    printf '\223NUMPY\004\000' >in
    rejects 'version 4.0'
    printf '\223NUMPY\002\000\377\377\377\377' >in
    rejects 'claims to have 4294967295 bytes'
    printf 'PK\003\004%22s\011\000\000\000arr_0.npy' '' >in
    rejects '.npz archive' --shape 1
    printf abcd >other.NPY
    exits 1 "$sennet" send a other.NPY --shape 4
    has err 'does not begin as a .npy array'
}

tool_finds_a_header_that_comes_late_and_slowly() {
    start_fed_producer a
    start peer /dev/null got "$peer" describe a
    eventually lists '"lag"'
    npy '|i1' '2, 4' abcdefgh >in
    head -c 5 in >&8 # This is more than a frame, and less than the magic.
    eventually lists '"published": 0' # Listing takes a quarter of a second, in which the tool reads those bytes.
    tail -c +6 in >&8
    exec 8>&-
    ends 0 "$producer"
    ends 0 "$pid"
    has got '^abcdefgh$'
    has peer.err '^int8 4;int8 4;$'

    rm feed
    start_fed_producer a --consumers 0
    eventually lists '"answering": true'
    npy '<f2' '4,' aabbccdd >&8
    ends 1 "$producer"
    has send.err 'add --dtype float16'
}

tool_leaves_raw_frames_alone() {
    for frame in '\0223NUx' 'PK\0003x'; do
        rm -f feed
        start_fed_producer a
        start receive /dev/null got "$sennet" receive a
        printf '%b' "$frame" >&8
        eventually has_size got 4 # The frame arrives although the input stays open.
        exec 8>&-
        ends 0 "$producer"
        ends 0 "$pid"
    done
    npy '|u1' 1, a >in
    arrives 'uint8 129;' in --raw --shape 129
    same in got
    printf 'PK\003\004%22s\005\000\000\000a.txt' '' >in
    arrives 'uint8 35;' in --shape 35
    same in got
}

"$1"
