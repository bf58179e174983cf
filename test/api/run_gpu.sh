#!/bin/sh
# Runs every GPU set-up of the API suite on the CUDA driver that the loader finds, without ctest.
# Stops at the first that fails or cannot run.
set -eu

if [ $# -lt 1 ]; then
    echo "usage: $0 BUILD_DIR [CRITERION_OPTION...]" >&2
    exit 2
fi
here=$(dirname "$0")
build=$1
shift

# NVIDIA's driver maps memory where AddressSanitizer would keep a gap.
export ASAN_OPTIONS="protect_shadow_gap=0:${ASAN_OPTIONS-}"

# Jobs overlap the start of CUDA in each process. Each keeps two or more cores busy.
jobs=$((($(nproc) + 3) / 4))

while read -r setup; do
    echo "== $setup"
    "$here/run.sh" "$build" "$setup" --jobs "$jobs" --fail-fast "$@" </dev/null
done <"$here/gpu_setups.txt"
