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
export LD_LIBRARY_PATH="$build/lib/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export TEST_COMMAND="$0 $build $program"
exec "$in_netns" "$build/bin/$program" "$@"
