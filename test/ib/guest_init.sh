#!/usr/bin/env bash
# The soft-RoCE guest's process 1, on the host's files: makes the devices, runs the job that guest.sh
# wrote, reports its status, and powers off.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

# nicN lies on vethN. Taking down either that or peerN, the other end, cuts its link. Like separate
# rails, each device reaches only itself.
add_devices() {
    ip -batch - <<'END'
link set lo up
link add veth0 type veth peer name peer0
link add veth1 type veth peer name peer1
address add 192.0.2.1/24 dev veth0
address add 198.51.100.1/24 dev veth1
address add 203.0.113.1/32 dev peer1
link set peer0 up
link set peer1 up
link set veth0 up
link set veth1 up
END
    rdma link add nic0 type rxe netdev veth0
    rdma link add nic1 type rxe netdev veth1
}

# Prints the device of the serial port that guest.sh numbered so.
port() {
    echo /dev/vport*p"$1"
}

echo localhost >/proc/sys/kernel/hostname
ulimit -l unlimited
ulimit -n 65536
add_devices

# A port can be opened only once, so pipes stand between, and /dev/stdout works as usual.
mkfifo /run/stdout /run/stderr
cat /run/stdout >"$(port 1)" &
cat /run/stderr >"$(port 2)" &

# The namespace takes with it whatever the job leaves running, which would hold the pipes open. Its
# first process is a shell of its own, because the kernel shields that one from signals.
status=0
# shellcheck disable=SC2016 # The inner shell expands it.
unshare --pid --fork --mount-proc setsid bash -c 'bash "$0"; exit' "${run:?}/job" \
    </dev/null >/run/stdout 2>/run/stderr || status=$?
wait
echo $status >"$(port 3)"
busybox poweroff -f
