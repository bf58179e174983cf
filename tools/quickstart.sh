#!/usr/bin/env bash
# On a fresh Debian or Ubuntu machine: installs a compiler, builds Weft into build/, and runs a short
# two-process benchmark.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

install_build_packages
announce "Building into build/"
cmake -S . -B build
cmake --build build --parallel "$(nproc)"
announce "Running build/bin/weft_perf"
exec build/bin/weft_perf
