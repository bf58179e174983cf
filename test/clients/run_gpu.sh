#!/bin/sh
# Runs the client checks that need a GPU. Takes Open MPI, nvcc, and a python3 with mpi4py, CuPy and
# PyTorch, but not ctest. docs/testing.md lists what Dask's checks need.
# Options after the build folder go to check.py.
set -eu

if [ $# -eq 0 ]; then
    echo "usage: $0 BUILD_DIR [--ucx PREFIX] [--verbose]" >&2
    exit 2
fi
here=$(dirname "$0")
build=$1
shift

# GPU containers often cannot make a network namespace. The ranks talk only to each other anyway.
if ! "$here/../support/in_netns.sh" true 2>/dev/null; then
    echo "Cannot make a network namespace, so staying in this one."
    set -- --no-netns "$@"
fi
exec python3 -B -u "$here/check.py" --build "$build" "$@" 'gpu_*'
