#!/usr/bin/env bash
# Runs a command in an emulated machine that has two soft-RoCE devices, nic0 and nic1, and no
# network to the outside. The command sees this host's files, read-only; what it writes to /tmp and
# /dev/shm ends with the guest. Its input is empty.
#
# Exits with the command's status, or: 77 no guest can run here, 124 time ran out, 125 the guest died.
#
#   TEST_GUEST_TIMEOUT   the time limit in seconds (600)
#   TEST_GUEST_CPUS      the number of processors (2)
#   TEST_GUEST_CONSOLE   a file in which to keep the kernel's messages
set -euo pipefail
here=$(dirname "$(realpath "$0")")
time_limit=${TEST_GUEST_TIMEOUT:-600}

skip() {
    echo "skipped: $*" >&2
    exit 77
}

write_job() {
    local name
    for name in PATH HOME "${!XDG_CACHE_HOME@}" "${!LD_LIBRARY_PATH@}" "${!UCX_@}" "${!WEFT_@}" "${!TEST_@}"; do
        printf 'export %s=%q\n' "$name" "${!name-}"
    done
    printf 'cd %q && exec' "$PWD"
    printf ' %q' "$@"
}

if [[ $# -eq 0 ]]; then
    echo "usage: $0 COMMAND [ARGUMENT...]" >&2
    exit 2
fi

[[ $(uname -m) == x86_64 ]] || skip "the soft-RoCE guest runs this host's programs, and is x86-64"
for tool in qemu-system-x86_64 busybox cpio depmod ip rdma; do
    PATH=$PATH:/usr/sbin:/sbin type -P $tool >/dev/null ||
        skip "the soft-RoCE guest needs $tool, which tools/test.sh installs"
done
image=$("$here/guest_image.sh") || skip "the soft-RoCE guest's kernel could not be prepared"

# Under /tmp whatever TMPDIR says, so that the guest sees it and its name suits a command line.
run=$(mktemp -d /tmp/weft-guest.XXXXXX)
trap 'jobs -pr | xargs -r kill; rm -rf "$run"' EXIT
console=${TEST_GUEST_CONSOLE:-$run/console}
write_job "$@" >"$run/job"
cp "$here/guest_init.sh" "$run/init"

mkfifo "$run/stdout" "$run/stderr"
cat "$run/stdout" &
cat "$run/stderr" >&2 &
# Held open here, so that the readers end even if the emulator never starts.
exec {stdout}>"$run/stdout" {stderr}>"$run/stderr"

ports=(-device virtio-serial-pci)
number=1
for name in stdout stderr status; do
    ports+=(-chardev "file,id=$name,path=$run/$name"
        -device "virtserialport,chardev=$name,name=$name,nr=$((number++))")
done

timeout --foreground --kill-after=5 "$time_limit" qemu-system-x86_64 \
    -accel tcg,thread=multi -cpu max -smp "${TEST_GUEST_CPUS:-2}" -m 4G \
    -nodefaults -nic none -display none -no-reboot -serial "file:$console" "${ports[@]}" \
    -virtfs local,path=/,mount_tag=host,readonly=on,security_model=none,multidevs=remap \
    -kernel "$image/kernel" -initrd "$image/initrd" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests run=$run" \
    </dev/null 2>"$run/emulator" &
emulator_status=0
wait $! || emulator_status=$?
exec {stdout}>&- {stderr}>&-
wait

if [[ -s $run/status ]]; then
    exit "$(<"$run/status")"
elif [[ $emulator_status -eq 124 ]]; then
    echo "$0: stopped after $time_limit s (TEST_GUEST_TIMEOUT)" >&2
    exit 124
fi
echo "$0: the guest died before the command ended" >&2
tail -n 60 "$run/emulator" "$console" >&2 || true
exit 125
