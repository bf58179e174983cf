#!/bin/sh
# Runs a command in a fresh network namespace whose only interface is loopback, so that a test can
# neither reach nor be reached by anything else on the host.
set -eu

if [ $# -eq 0 ]; then
    echo "usage: $0 COMMAND [ARGUMENT...]" >&2
    exit 2
fi

# Anyone but root needs a user namespace in which to be root.
namespaces=--net
[ "$(id -u)" -eq 0 ] || namespaces="--net --user --map-root-user"

# shellcheck disable=SC2086,SC2016 # The options are to be split, and the inner shell expands $PATH.
exec unshare $namespaces sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh "$@"
