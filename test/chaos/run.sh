#!/bin/sh
# Runs weft_chaos or weft_inject in a network namespace of its own, on the stand-in CUDA driver.
#
#     run.sh BUILD_DIR PROGRAM [ARGUMENT...]
set -eu
if [ $# -lt 2 ]; then
    echo "usage: $0 BUILD_DIR weft_chaos|weft_inject [ARGUMENT...]" >&2
    exit 2
fi
in_netns=$(dirname "$0")/../support/in_netns.sh
if ! "$in_netns" true; then
    echo "Skipped: no network namespace can be made" >&2
    exit 77
fi
build=$1
program=$2
shift 2

if [ ! -d "$build/lib/stand-in" ]; then
    left_out=
    for word; do
        shift
        case $word in
        *-gpu) left_out="$left_out $word" ;;
        sm* | tcp*) set -- "$@" "$word" && host_set_up=yes ;;
        *) set -- "$@" "$word" ;;
        esac
    done
    if [ -n "$left_out" ]; then
        echo "Skipped:$left_out, as this build has no CUDA" >&2
        [ -n "${host_set_up-}" ] || exit 77
    fi
fi

export LD_LIBRARY_PATH="$build/lib/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export TEST_COMMAND="$0 $build $program"
exec "$in_netns" "$build/bin/$program" "$@"
