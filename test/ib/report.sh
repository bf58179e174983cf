#!/usr/bin/env bash
# Tries tools/rdma_report.sh between two network namespaces of the soft-RoCE guest.
#
#     guest.sh report.sh BUILD_DIR [OPTION...]
set -euo pipefail
here=$(dirname "$(realpath "$0")")
PATH=$PATH:/usr/sbin:/sbin

if [[ $(cat /sys/class/infiniband/nic?/parent 2>/dev/null | xargs) != "veth0 veth1" ]]; then
    echo "$0: this adds interfaces, so it runs only in the guest" >&2
    exit 1
fi
ip netns add far
ip link add near type veth peer name far netns far
ip address add 203.0.113.129/25 dev near
ip link set near up
ip -n far -batch - <<'END'
address add 203.0.113.130/25 dev far
link set far up
link set lo up
END
trap 'ip netns delete far' EXIT

# Soft-RoCE serves only the first namespace's addresses, so the second borrows one by its index.
# UCX cannot do that, so its steps fail here.
status=0
UCX_IB_GID_INDEX=1 "$here/../../tools/rdma_report.sh" --brief --output /tmp/report.md "${@:2}" \
    --via "nsenter --net=/run/netns/far" "$1" 203.0.113.130 || status=$?
if ((status)) || [[ $# -gt 1 ]]; then
    cat /tmp/report.md
fi
((status == 0)) && grep -q '^blocks_get .* rc_verbs' /tmp/report.md && echo "[PASS] rdma_report.sh"
