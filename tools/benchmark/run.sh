#!/usr/bin/env bash
# Runs the whole comparison, or the sections that are named, in a network namespace of its own.
# usage: tools/benchmark/run.sh [--build DIR] [SECTION...]   --help has the rest
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"

install_benchmark_packages
exec "$root/test/support/in_netns.sh" "$cache/python/plots/bin/python" \
    "$root/tools/benchmark/main.py" "$@"
