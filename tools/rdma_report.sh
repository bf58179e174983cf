#!/usr/bin/env bash
# Tests and measures Weft on the RDMA NICs of two hosts, and writes one report to attach to a bug.
#
#     tools/rdma_report.sh [OPTION...] BUILD_DIR OTHER_HOST
#
#     --ucx DIR        also measure the UCX whose libucp.so.0 is in DIR
#     --via COMMAND    how to run a program on the other host (ssh OTHER_HOST)
#     --output FILE    (weft-rdma-report.md)
#     --brief          a few tests, and few rounds of few sizes
#
# The other host needs this checkout, BUILD_DIR and DIR at the same paths. It gets our UCX_ and WEFT_
# variables. The report holds the names and addresses of both hosts. Exits with 1 if Weft failed a step.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")

usage() {
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
}

ucx='' via='' output=weft-rdma-report.md brief=''
while [[ ${1-} == --* ]]; do
    case $1 in
    --ucx) ucx=$(realpath -e "${2:?$1 needs a folder}") && shift ;;
    --via) via=${2:?$1 needs a command} && shift ;;
    --output) output=${2:?$1 needs a file} && shift ;;
    --brief) brief=yes ;;
    *) usage ;;
    esac
    shift
done
[[ $# -eq 2 ]] || usage
build=$(realpath -e "$1")
other=$2
for needed in "$build/bin/weft_perf" "$build/bin/weft_api_tests" ${ucx:+"$ucx/libucp.so.0"}; do
    [[ -e $needed ]] || { echo "$0: $needed does not exist" >&2 && exit 2; }
done
read -ra remote <<<"${via:-ssh -o BatchMode=yes $other}"
: >"$output"

work=$(mktemp -d)
trap 'jobs -pr | xargs -r kill; rm -rf "$work"' EXIT
status=0

here() {
    timeout 3600 "$@" </dev/null
}

# The command travels as input, so it needs no quoting for whatever carries it.
there() {
    local name settings=()
    for name in "${!UCX_@}" "${!WEFT_@}"; do
        settings+=("$name=${!name}")
    done
    printf '%q ' exec timeout 3600 env "${settings[@]}" "$@" | "${remote[@]}" bash -s
}

# step TITLE COMMAND...
step() {
    local verdict=passed began=$SECONDS
    echo "$1" >&2
    printf '\n## %s\n\n````\n' "$1" >>"$work/details"
    "${@:2}" >>"$work/details" 2>&1 || verdict="FAILED with status $?"
    echo '````' >>"$work/details"
    echo "| $1 | $verdict | $((SECONDS - began)) s |" >>"$work/summary"
    [[ $verdict == passed || $1 == UCX* ]] || status=1
}

describe() {
    local command
    for command in "uname -a" "ulimit -l -n" "ibv_devinfo -v" "nvidia-smi topo -m"; do
        echo "\$ $command"
        $1 bash -c "$command" || true
    done
    $1 "$build/bin/weft_info" -v -c -d --explain --peer inter
}

has_gpu() {
    $1 "$build/bin/weft_info" -d | grep -x cuda_copy: >/dev/null
}

# measure LIBRARY_DIR TRANSPORTS OPTION...: a server on the other host, and its client on this.
measure() {
    local perf=(env "LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "UCX_TLS=$2"
        "$build/bin/weft_perf")
    local port='' result=0 server
    there "${perf[@]}" --server -p 0 --timeout 15 >"$work/server" 2>&1 &
    server=$!
    while [[ -z $port ]] && kill -0 "$server" 2>/dev/null; do
        sleep 0.2
        port=$(sed -n 's/.* port \([0-9][0-9]*\).*/\1/p' "$work/server")
    done
    [[ -z $port ]] || here "${perf[@]}" "$other" -p "$port" "${@:3}" || result=$?
    wait "$server" || result=$?
    sed 's/^/server: /' "$work/server"
    return "$result"
}

# compare TITLE OPTION...
compare() {
    step "Weft: $1" measure "$build/lib" "rc$gpu_transports" "${@:2}"
    [[ -z $ucx ]] || step "UCX: $1" measure "$ucx" "rc,self$gpu_transports" "${@:2}"
}

there true || { echo "$0: cannot run a command with: ${remote[*]}" >&2 && exit 2; }
for host in here there; do
    step "The host $host" describe $host
    step "The doctor $host" $host "$build/bin/weft_info" --doctor --timeout 300s
    step "The API suite through the NICs $host" \
        $host "$root/test/ib/suite.sh" "$build" hardware ${brief:+path/}
done

memories=(host)
if has_gpu here && has_gpu there; then
    memories+=(cuda)
else
    echo "| GPU memory | skipped, as a host has no GPU | |" >>"$work/summary"
fi
sizes=8,256,4k,64k,1M,16M blocks=4k,32k rounds=()
[[ -z $brief ]] || sizes=8,256k blocks=256 rounds=(-n 1 -w 1)
for memory in "${memories[@]}"; do
    gpu_transports=$([[ $memory == host ]] || echo ,cuda_copy)
    compare "messages, puts and gets in $memory memory" -m "$memory" -s "$sizes" "${rounds[@]}" \
        -t tag_lat,tag_bw,ucp_put_bw,ucp_get
    compare "scattered blocks in $memory memory" -m "$memory" -s "$blocks" "${rounds[@]}" \
        -t blocks_get,blocks_put
done
gpu_transports=''
compare "message rate and atomics" -t tag_rate,ucp_fadd "${rounds[@]}"

{
    printf '# Weft over RDMA between %s and %s\n\n%s\n\n' "$(uname -n)" "$other" "$(date -u)"
    printf '| Step | Result | Time |\n|---|---|---|\n'
    cat "$work/summary" "$work/details"
} >"$output"
cat "$work/summary"
echo "The report is in $output"
((status == 0))
