#!/usr/bin/env bash
# Breaks the soft-RoCE guest step by step, and has the doctor find each fault. It mends nothing.
#
#     guest.sh doctor.sh BUILD_DIR
set -euo pipefail
build=$1
PATH=$PATH:/usr/sbin:/sbin

fail() {
    echo "$0: $*" >&2
    exit 1
}

# expect_findings NAME EXIT_STATUS PATTERN...
expect_findings() {
    local report status=0 pattern
    report=$("$build/bin/weft_info" --doctor --timeout 300s) || status=$?
    ((status == $2)) || fail "$1: the doctor exited with $status, not $2:"$'\n'"$report"
    for pattern in "${@:3}"; do
        grep -qE "^$pattern" <<<"$report" || fail "$1: no finding '$pattern' in:"$'\n'"$report"
    done
    echo "[PASS] doctor/$1"
}

# The kernel tells the RDMA device of a change to its interface a moment later.
await() {
    for _ in $(seq 600); do
        grep -q "$2" "/sys/class/infiniband/$1" && return
        sleep 0.1
    done
    fail "$1 never held $2"
}

[[ $(cat /sys/class/infiniband/nic?/parent 2>/dev/null | xargs) == "veth0 veth1" ]] ||
    fail "this takes links down, so it runs only in the guest"

expect_findings both_ports_work 0 'ok +rc_verbs .* on nic0:1' 'ok +rc_verbs .* on nic1:1'

ulimit -l 64
ip address flush dev veth1
await nic1/ports/1/gids/1 '^[0:]*$'
expect_findings little_locked_memory_and_a_port_with_no_address 1 \
    'failure +locked_memory .*64K' 'warning +gid +nic1:1' 'ok +gid +nic0:1'

for rail in 0 1; do
    ip link set veth$rail down
    await nic$rail/ports/1/state DOWN
done
expect_findings every_port_is_down 1 'failure +rdma +nic0:1 is down' 'failure +rdma +nic1:1 is down'
