#!/bin/sh
# mistakes.sh COMPILER [FLAG...]: mistakes.cpp must compile. With -DMISTAKES, each line that has WRONG() must give an
# error with the words of that line's comment. One run of the compiler reports them all.
set -eu
here=$(dirname "$0")
command -v "$1" >/dev/null || { echo "skipped: there is no $1"; exit 77; }
export LC_ALL=C
"$@" "-I$here/../../include" "$here/mistakes.cpp" >/dev/null

# g++ names the line that instantiated a template before the error, and the other compilers name it after.
"$@" "-I$here/../../include" -DMISTAKES "$here/mistakes.cpp" 2>&1 >/dev/null | awk -v compiler="$1" '
    FNR == NR { if (/WRONG\(.*\/\/ /) { sub(/.*\/\/ /, ""); reason[FNR] = $0; count++ } next }
    /error/ { error = $0 }
    match($0, /mistakes\.cpp[:(][0-9]+|at line [0-9]+ of .*mistakes\.cpp/) {
        found = substr($0, RSTART, RLENGTH)
        sub(/^[^0-9]*/, "", found)
        if ((found + 0) in reason) line = found + 0
    }
    line && error { errors[line] = errors[line] error "\n"; error = ""; if (compiler != "g++") line = 0 }
    END {
        for (line in reason)
            if (!index(errors[line], reason[line])) {
                printf "line %d of mistakes.cpp does not fail with \"%s\"\n%s", line, reason[line], errors[line]
                failed = 1
            }
        exit failed || !count
    }' "$here/mistakes.cpp" -
