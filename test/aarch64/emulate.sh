#!/bin/sh
# Runs a command so that aarch64 programs, its children too, start under qemu-user.
#
#     emulate.sh SYSROOT COMMAND [ARGUMENT...]
#
# The kernel is told of the format in a user namespace of our own, so the host is left as it was.
set -eu

if [ $# -lt 2 ]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi

skip() {
    echo "Skipped: $1" >&2
    exit 77
}

if [ -z "${TEST_EMULATOR-}" ]; then
    TEST_EMULATOR=$(command -v qemu-aarch64) || skip "qemu-aarch64 is not installed"
    export TEST_EMULATOR
    unshare --user --map-root-user --mount true || skip "no user namespace can be made"
    exec unshare --user --map-root-user --mount "$0" "$@"
fi

formats=/proc/sys/fs/binfmt_misc
mount -t binfmt_misc none $formats || skip "a namespace has its own binfmt_misc only from Linux 6.7"

# An ELF header's type, executable or shared, and its machine. P keeps a program's argv[0].
magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
printf '%s\n' ":aarch64:M::$magic:$mask:$TEST_EMULATOR:P" >$formats/register

export QEMU_LD_PREFIX="$1"
shift
exec "$@"
