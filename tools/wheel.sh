#!/usr/bin/env bash
# Builds a manylinux wheel, for hosts whose glibc is at least as new as this one's.
# usage: tools/wheel.sh [FOLDER]   where the wheel goes (dist)
set -euo pipefail
if [[ $# -gt 1 || ${1-} == -* ]]; then
    sed -n '2,/^set/s/^# //p' "$0" >&2
    exit 2
fi
root=$(realpath "$(dirname "$0")/..")
# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"

install_wheel_packages
PATH=$cache/python/wheel/bin:$PATH
raw=$(mktemp -d)
trap 'rm -rf "$raw"' EXIT

# The verbs module's other libraries, hwloc and libnuma, are copied in.
licences=$(printf '/usr/share/doc/%s/copyright;' libhwloc15 libnuma1 libudev1)
python -m build --wheel --outdir "$raw" -Ccmake.define.WEFT_BUNDLED_LICENCES="${licences%;}" "$root"
# These must match the host's kernel modules and providers.
auditwheel repair --exclude={libcuda,libibverbs,librdmacm}.so.1 --wheel-dir "${1:-$root/dist}" \
    "$raw"/*.whl
