#!/usr/bin/env bash
# Runs one part of the verbs tests. On stand-in NICs:
#
#     suite.sh BUILD_DIR nics       the tests of this folder
#     suite.sh BUILD_DIR scale      a worker with thousands of peers
#     suite.sh BUILD_DIR seeds      the API suite on each model, with each scheme and with GPU memory
#
# In the soft-RoCE guest, which each boots once. It is slow, so they run a cut unless WEFT_TEST_FULL=1:
#
#     suite.sh BUILD_DIR api        the API suite with UCX_TLS=rc, Open MPI and NIXL
#     suite.sh BUILD_DIR verbs      the tests of this folder, the doctor, and tools/rdma_report.sh
#
# On this host's own NICs and GPU. Set TEST_HOST to a NIC's IP address to try rdmacm too:
#
#     suite.sh BUILD_DIR hardware [PREFIX]   the API suite, or the tests whose names begin so
set -euo pipefail
here=$(dirname "$(realpath "$0")")
if [[ $# -lt 2 || ! $2 =~ ^(nics|scale|seeds|api|verbs|hardware)$ ]]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi
build=$(realpath "$1")
part=$2
wanted=${3-}
mpi_program=$build/bin/weft_ib_mpi_test
nixl_python=${XDG_CACHE_HOME:-$HOME/.cache}/weft/python/nixl/bin/python
stand_in=$build/lib/stand-in
host_setups=(rc rc-get_zcopy rc-put_zcopy rc-am)

quick_cut=(
    path/the_set_up tag/every_size_reaches tag/order_holds_across_protocols_when_sends
    tag/cancelling_in_mid rma/a_fence rma/a_read_only atomic/no_increment
    am/eager_data stream/writes_and listener/an_accepted guest/no_descriptor
    failure/every_request_ends_once failure/what_was_sent failure/other_peers
    failure/remote_access wakeup/sleepers_connect wakeup/a_peers_death
    endpoint/ranks_may_leave tag/a_flood guest/a_child_forked guest/a_living_child
    cancel/an_unmatched_send budget/one_long_write death/at_any_step_of_any
    truth/ flush/and_close flush/a_close_succeeds flush/that_follows stream/outlives
)
quick_gpu_cut=(gpu/large_messages tag/buffers_need_no tag/both_ranks am/a_handler_may_start)

# The listener tests that make no TCP connection of their own.
rdmacm_cut=(
    listener/{an_accepted,it_serves,another_worker,both_ends,the_older,a_rejected,a_taken_port}
    listener/{a_server_can_restart,the_server_hears,the_client_hears,a_client_learns}
)

fail() {
    echo "$0: $*" >&2
    exit 1
}

packets_sent() {
    cat /sys/class/infiniband/*/ports/1/hw_counters/sent_pkts | awk '{ sum += $1 } END { print sum }'
}

tcp_connects() {
    awk '$1 == "Tcp:" { opens = $6 } END { print opens }' /proc/net/snmp
}

# over_verbs COMMAND...: it must pass, and the devices must have carried its traffic.
over_verbs() {
    local before
    before=$(packets_sent)
    "$@"
    (($(packets_sent) - before > 1000)) || fail "the devices' counters show no traffic for: $*"
}

# tests SETUP PREFIX...
tests() {
    local prefix
    for prefix in "${@:2}"; do
        TEST_NETNS=no TEST_TIMEOUT=300 "$here/../api/run.sh" "$build" "$1" --direct "$prefix" ||
            fail "in $1, the tests that begin '$prefix' failed, or there are none"
    done
}

# gpu_tests PREFIX...
gpu_tests() {
    [[ -d $stand_in ]] || return 0
    local card
    for card in dma_buf peer_memory neither; do
        echo "GPU memory, on a card that takes: $card"
        LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$build/lib/libweft_test_card.so TEST_CARD=$card \
            over_verbs tests rc-cuda_to_cuda "$@"
    done
}

rdmacm_tests() {
    echo "Listeners over rdmacm"
    UCX_SOCKADDR_TLS_PRIORITY=$1 TEST_HOST=${TEST_HOST:-192.0.2.1} tests rc "${@:2}"
}

rdmacm_alone() {
    local before
    before=$(tcp_connects)
    over_verbs rdmacm_tests rdmacm "${rdmacm_cut[@]}"
    (($(tcp_connects) == before)) || fail "the listeners' clients used TCP, not only rdmacm"
}

# Open MPI takes UCX unasked only on cards of certain names, so one device gets such a name.
# Debian rules UCX out, so the choice between it and Open MPI's own transport is handed back.
open_mpi() {
    rdma dev set nic0 name mlx5_0
    local output
    output=$(LD_LIBRARY_PATH=$build/lib UCX_TLS=rc WEFT_STATS=y OMPI_MCA_pml=ucx,ob1 \
        mpiexec.openmpi -n 2 --allow-run-as-root --oversubscribe "$mpi_program" 2>&1) ||
        fail "Open MPI failed: $output"
    [[ $(grep -c 'rank . passed' <<<"$output") -eq 2 ]] || fail "a rank did not pass: $output"
    grep -q 'transport=rc_verbs protocol=rndv_get' <<<"$output" || fail "no RDMA in: $output"
    echo "[PASS] Open MPI"
}

nixl() {
    local output
    output=$(UCX_TLS=rc WEFT_STATS=y OPENBLAS_NUM_THREADS=1 "$build/bin/weft_run" "$nixl_python" \
        "$here/../clients/python/nixl_blocks.py" exchange 2>&1) || fail "NIXL failed: $output"
    grep -q '^exchange passed' <<<"$output" || fail "NIXL did not pass: $output"
    grep -q 'transport=rc_verbs protocol=get' <<<"$output" || fail "no RDMA in: $output"
    echo "[PASS] NIXL"
}

part_api() {
    if [[ ${WEFT_TEST_FULL-} == 1 ]]; then
        for setup in "${host_setups[@]}"; do
            over_verbs tests "$setup" ""
        done
        gpu_tests ""
        rdmacm_tests rdmacm listener/
    else
        over_verbs tests rc "${quick_cut[@]}"
        over_verbs tests rc-put_zcopy path/
        gpu_tests "${quick_gpu_cut[@]}"
    fi
    rdmacm_alone
    if [[ -x $nixl_python ]]; then
        over_verbs nixl
    else
        echo "Skipped: NIXL over verbs, as it is not installed"
    fi
    if [[ -x $mpi_program ]]; then
        over_verbs open_mpi
    else
        echo "Skipped: Open MPI over verbs, as Open MPI is not installed"
    fi
}

part_verbs() {
    export TEST_SUITE=weft_ib_tests
    tests rc paths/
    if [[ -d $stand_in ]]; then
        LD_LIBRARY_PATH=$stand_in tests rc gpus/ rdmacm_gpus/
    else
        echo "Skipped: GPUDirect RDMA, as the stand-in CUDA driver was not built"
    fi
    tests rc rdmacm/ sabotage/ faults/
    if [[ ${WEFT_TEST_FULL-} == 1 ]]; then
        tests rc slow/
        "$here/report.sh" "$build"
    fi
    "$here/doctor.sh" "$build"
    # Not verbs, but the one kernel whose limit on memory a test may set.
    TEST_SUITE=weft_host_tests tests defaults commit/
}

# own_tests PREFIX...: this folder's tests, on stand-in NICs.
own_tests() {
    local prefix shims=$build/lib/libweft_test_saboteur.so:$build/lib/libweft_test_card.so
    for prefix in "$@"; do
        LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$shims TEST_SUITE=weft_ib_tests \
            "$here/../api/run.sh" "$build" nic --direct "$prefix"
    done
}

part_nics() {
    own_tests paths/ faults/ nics/ ports/ lifelines/ counts/
    if [[ -d $stand_in ]]; then
        own_tests gpus/ layouts/
    else
        echo "Skipped: GPUDirect RDMA, as the stand-in CUDA driver was not built"
    fi
}

part_scale() {
    own_tests scale/
}

part_seeds() {
    local setup seed=${IB_STAND_IN_SEED:-1}
    for setup in nic-{e810,broadcom,connectx7_ib,put_zcopy,get_zcopy,am}; do
        echo "$setup, with IB_STAND_IN_SEED=$((++seed))"
        IB_STAND_IN_SEED=$seed "$here/../api/run.sh" "$build" "$setup" --jobs 1
    done
    [[ -d $stand_in ]] || return 0
    LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$build/lib/libweft_test_card.so TEST_CARD=dma_buf \
        "$here/../api/run.sh" "$build" nic-cuda_to_cuda --jobs 1
}

part_hardware() {
    local devices
    devices=$("$build/bin/weft_info" -d)
    echo "$devices"
    grep -qx rc_verbs: <<<"$devices" || fail "no RDMA port is usable"
    for setup in "${host_setups[@]}"; do
        tests "$setup" "$wanted"
    done
    [[ -z ${TEST_HOST-} ]] || rdmacm_tests ^tcp "${rdmacm_cut[@]}"
    if grep -qx cuda_copy: <<<"$devices"; then
        tests rc-cuda_to_cuda "$wanted"
        "$build/bin/weft_cuda_tests" --jobs 1 --filter 'exposure/*'
    fi
    echo "All passed"
}

if [[ -z ${TEST_IN_GUEST-} && $part =~ ^(api|verbs)$ ]]; then
    if [[ $part == api ]] && type -P mpicc.openmpi >/dev/null; then
        mpicc.openmpi -O1 "$here"/../clients/mpi/{collectives,world,check}.c -o "$mpi_program"
    fi
    TEST_IN_GUEST=yes TEST_GUEST_TIMEOUT=${TEST_GUEST_TIMEOUT:-3600} exec "$here/guest.sh" "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin
"part_$part"
