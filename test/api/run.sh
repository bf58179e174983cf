#!/bin/sh
# Runs the API suite in one set-up, in a network namespace of its own.
#
#     run.sh BUILD_DIR SETUP [CRITERION_OPTION...]
#     run.sh build tcp-veth --filter 'tag/*' --verbose
#     run.sh build sm --direct threads/     without Criterion's runner, as ThreadSanitizer needs
#
# A set-up is a transport and any number of variations, joined by dashes:
#
#     defaults                        the tests that need no particular transport
#     self, sm, tcp                   UCX_TLS
#     rc                              UCX_TLS, with TEST_NETNS=no: on a card, or in test/ib/guest.sh
#     nic                             the same on two stand-in NICs; see test/ib_stand_in
#     connectx7_ib, broadcom, e810    their model, if it is not a ConnectX-7 on Ethernet
#     no_cma                          cross-memory attach is denied
#     no_membarrier                   membarrier is denied
#     ipv6                            the host has no IPv4 address
#     veth                            rank 0 is in one network namespace and the others in another
#     get_zcopy, put_zcopy, am        UCX_RNDV_SCHEME, with a low UCX_RNDV_THRESH
#     cuda_to_cuda, host_to_cuda, cuda_to_host
#                                     the memory of even and of odd ranks
#     huge                            messages of gigabytes
#     passive                         a rank that waits for the others makes no call, and pauses for
#                                     TEST_PAUSE_US on first reaching each check
#
# TEST_TIMEOUT is the seconds that a test may take. TEST_NETNS=no stays on this host's loopback
# interface, where namespaces cannot be made. To run on UCX, put it in LD_LIBRARY_PATH.
# TEST_SUITE names another program that is built on the same harness.
set -eu

if [ $# -lt 2 ]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi
in_netns=$(dirname "$0")/../support/in_netns.sh

skip() {
    echo "Skipped: $1" >&2
    exit 77
}

# TEST_NETNS tells the later rounds of this script how far the earlier ones got.
if [ -z "${TEST_NETNS-}" ]; then
    "$in_netns" true || skip "no network namespace can be made; TEST_NETNS=no runs without one"
    TEST_NETNS=first exec "$in_netns" "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin

own_network() {
    [ "$TEST_NETNS" != no ] || skip "this set-up needs a network namespace"
}

keep_only_ipv6() {
    own_network
    [ -n "$(ip -6 address show dev lo)" ] || skip "this kernel has no IPv6"
    ip address delete 127.0.0.1/8 dev lo
    export TEST_HOST=::1
}

# The first namespace becomes the far one, and descriptor 9 keeps it alive.
join_two_namespaces() {
    own_network
    if [ "$TEST_NETNS" = first ]; then
        TEST_NETNS=second exec "$in_netns" "$0" "$@" 9</proc/self/ns/net
    fi
    export TEST_FAR_NETNS=/proc/$$/fd/9 TEST_HOST=192.0.2.1
    ip link add name near type veth peer name far netns "$TEST_FAR_NETNS" ||
        skip "this kernel has no veth devices"
    ip address add 192.0.2.1/24 dev near
    ip link set near up
    nsenter --net="$TEST_FAR_NETNS" sh -c 'ip address add 192.0.2.2/24 dev far && ip link set far up'
    # The kernel reports the carrier a moment later, and until then the link looks unusable.
    for _ in $(seq 500); do
        ip link show near | grep -q 'state UP' &&
            nsenter --net="$TEST_FAR_NETNS" ip link show far | grep -q 'state UP' && return
        sleep 0.01
    done
}

use_rdma_ports() {
    [ "$TEST_NETNS" = no ] || skip "RDMA ports have no address in a new network namespace"
    for port in /sys/class/infiniband/*/ports/*; do
        [ -e "$port" ] || skip "this host has no RDMA device"
        card=${port%/ports/*}
        UCX_NET_DEVICES=$UCX_NET_DEVICES,${card##*/}:${port##*/}
    done
}

use_stand_in_nics() {
    [ -x "$1/bin/weft_fabric" ] || skip "the verbs transport was not built"
    [ -n "${IB_STAND_IN-}" ] || exec "$1/bin/weft_fabric" "$0" "$@"
    [ "$TEST_NETNS" != no ] || UCX_NET_DEVICES=lo,nic0:1,nic1:1
}

unset UCX_TLS UCX_NET_DEVICES UCX_RNDV_SCHEME UCX_RNDV_THRESH UCX_LOG_FILE
[ "$TEST_NETNS" != no ] || export UCX_NET_DEVICES=lo

for word in $(echo "$2" | tr - ' '); do
    case $word in
    defaults) export TEST_GROUP=defaults ;;
    self | sm | tcp) export TEST_GROUP="$word" TEST_TRANSPORT="$word" UCX_TLS="$word" ;;
    rc)
        export TEST_GROUP=tcp TEST_TRANSPORT=rc_verbs UCX_TLS=rc
        use_rdma_ports
        ;;
    nic)
        export TEST_GROUP=tcp TEST_TRANSPORT=rc_verbs UCX_TLS=rc
        use_stand_in_nics "$@"
        ;;
    connectx7_ib | broadcom | e810) export IB_STAND_IN_MODEL="$word" ;;
    no_cma) export TEST_DENY_CMA=yes ;;
    no_membarrier) export TEST_DENY_MEMBARRIER=yes ;;
    passive) export TEST_PASSIVE=yes ;;
    ipv6) keep_only_ipv6 ;;
    veth) join_two_namespaces "$@" ;;
    get_zcopy | put_zcopy | am)
        export UCX_RNDV_SCHEME="$word" UCX_RNDV_THRESH=64
        [ -n "${TEST_MEMORY-}" ] || TEST_GROUP=rndv
        ;;
    cuda_to_cuda | host_to_cuda | cuda_to_host)
        export TEST_GROUP=gpu TEST_MEMORY="$word" UCX_TLS="$UCX_TLS,cuda_copy"
        [ "$TEST_TRANSPORT" != sm ] || UCX_TLS=$UCX_TLS,cuda_ipc
        ;;
    huge) TEST_GROUP=huge ;;
    *)
        echo "$0: no set-up is called '$word'" >&2
        exit 2
        ;;
    esac
done

suite=$1/bin/${TEST_SUITE-weft_api_tests}
shift 2
exec "$suite" "$@"
