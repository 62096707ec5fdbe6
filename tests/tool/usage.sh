#!/bin/sh
# Command lines: help, mistakes, and the ways to write a shape or a type.
# shellcheck source=tests/tool/common.sh
. "${0%/*}/common.sh"

tool_gives_help_and_version() {
    exits 0 "$sennet" --version
    has out '^sennet [0-9]+\.[0-9]+\.[0-9]+$'
    for command in info ls top describe doctor send receive store; do
        "$sennet" --help | has - "^  $command "
        exits 0 "$sennet" $command --help
        has out "^usage: sennet $command "
    done
    for command in serve load save ls park rm; do
        "$sennet" store --help | has - "^  $command "
        exits 0 "$sennet" store $command --help
        has out "^usage: sennet store $command "
        has out '^  --name NAME '
    done
}

tool_names_the_cause_of_bad_usage() {
    refuses usage
    refuses 'unknown command "%s%n"' %s%n
    refuses 'python -m sennet.record' record a
    refuses 'unexpected argument "x"' info x
    refuses 'unexpected argument "c"' receive a b c
    refuses 'raw frames, so numpy.load' receive a b.npy
    refuses 'needs a channel' receive
    refuses 'unknown check "x"' doctor x
    refuses 'option.*latest' ls --latest
    refuses 'requires an argument' send a --shape
    refuses 'needs --shape' send a
    refuses 'needs --shape' send a --raw
    refuses 'whole shape in quotes' send a --shape 4, 4, 3
    refuses 'too large' send a --shape 99999999999999999999
    refuses overflows send a --shape 4294967296,4294967296
    refuses overflows send a --shape 4611686018427387904 --dtype float32
    refuses 'more than 8 dimensions' send a --shape 1,1,1,1,1,1,1,1,1
    refuses '"rgb24".* uint8, int8, .*float4_e2m1fn_x2' send a --shape 4 --dtype rgb24
    refuses 'more than 64' send a --shape 4 --consumers 65
    refuses '--slots must' send a --shape 4 --slots 0
    refuses '--count must' receive a --count 1k
    for seconds in -1 nan 1ms s '' 1.2.3 9999999; do
        refuses '--timeout must' receive a --timeout "$seconds"
    done
}

tool_names_the_cause_of_bad_usage_of_a_store() {
    refuses '^usage: sennet store COMMAND' store
    refuses 'unknown command "list"; see .sennet store --help' store list
    refuses 'options go after' store --name a ls
    refuses 'needs a key;' store rm
    refuses 'needs a key and then a path' store load a
    refuses 'unexpected argument "b"' store park a b
    refuses 'begins with a dash goes after --' store rm -x
    refuses 'standard output' store save a -
    refuses 'not .pt files' store save a model.PT
    refuses 'no group "no such group"' store serve --group 'no such group'
    # shellcheck disable=SC2046 # Each is an argument.
    refuses 'at most 64 times' store load a b $(seq -f --include=%g 65)
    refuses 'has a comma' store serve --max-bytes 1,5G
    refuses 'hold nothing' store serve --max-bytes 80
    refuses 'too large' store serve --max-bytes 99999999T
    for size in '' G -1G 1e9 0x10G inf 1.2.3G 80% 80GG '80 G B' 80gigabytes; do
        refuses 'must be a size' store serve --max-bytes "$size"
    done
}

tool_takes_shapes_as_people_write_them() {
    random 48
    no_break=$(printf '\302\240')
    for shape in 4,4,3 04,004,3 4x4x3 4X4X3 '4 x 4 x 3' 4×4×3 '4*4*3' '4, 4, 3' ' 4 4 3 ' '4,4,3,' '(4, 4, 3)' '[4,4,3]' \
        '{4, 4, 3}' '[4 4 3]' 'torch.Size([4, 4, 3])' "4,${no_break}4,${no_break}3$(printf '\r')"; do
        arrives 'uint8 4 4 3;' in --shape "$shape"
    done
    arrives 'uint8 48;' in --shape '(48,)'
    arrives 'uint8 1 48;' in --shape 1,048
    has err 'has 2 dimensions'
}

tool_names_what_is_wrong_with_a_shape() {
    while IFS=: read -r shape cause; do
        refuses "^sennet: --shape .*$cause" send a --shape "$shape"
    done <<'END'
0x10:hexadecimal
4,0X1F:hexadecimal
4,0:dimension of 0
-1,3:negative
:no dimensions
():no dimensions
4,,4:missing
4x:missing
x4:missing
HxW:not a whole number
1.5:not a whole number
1e3:not a whole number
4k:not a whole number
4;4:separator
1,920x1,080:mixes separators
1 920, 3:mixes separators
1 080:thousands
(4, 4:not closed
(4, 4]:not closed
4, 4):stray bracket
[4][4]:text after
END
}

tool_takes_types_as_people_write_them() {
    random 8
    for pair in fp16:float16:4 HALF:float16:4 ' Float16 :float16:4' torch.float16:float16:4 BF16:bfloat16:4 \
        float:float32:2 Fp32:float32:2 '<f4:float32:2' torch.float:float32:2 double:float64:1 np.float64:float64:1 \
        torch.int:int32:2 long:int64:1 uint16_t:uint16:4 jax.numpy.bool_:bool:8 FP8_E4M3:float8_e4m3fn:8 \
        float8_e4m3:float8_e4m3:8; do
        part=${pair#*:}
        arrives "${part%:*} ${part#*:};" in --shape "${part#*:}" --dtype "${pair%%:*}"
    done
    refuses 'ambiguous; write int32 or int64' send a --shape 4 --dtype int
    refuses 'ambiguous; write uint8 or uint64' send a --shape 4 --dtype U8
    refuses 'ambiguous; write float32 or float64' send a --shape 4 --dtype np.float
    refuses 'ambiguous; write float8_e4m3fn or float8_e5m2' send a --shape 4 --dtype fp8
    for type in '' . torch. other.float16 'half fp16' '>f4' "float16$(printf %0100d 0)"; do
        refuses 'unknown --dtype' send a --shape 4 --dtype "$type"
    done
}

tool_runs_from_a_moved_installation() {
    cmake --install "$build/cli" --prefix first >/dev/null
    mv first moved
    exits 0 moved/bin/sennet info
    has out '^device 0: '
}

"$1"
