#!/usr/bin/env bash
# Puts the Python package into a fresh environment outside the checkout, and runs jobs on it.
#
#     python.sh BUILD_DIR tree      laid out by hand from that build, which takes no compiling
#     python.sh BUILD_DIR wheel     by pip, from the wheel of tools/wheel.sh
#     python.sh BUILD_DIR pip_git   by pip, from this checkout's HEAD as a git URL
#     python.sh BUILD_DIR conda     from the recipe's package, beside conda-forge's UCX
set -euo pipefail
here=$(dirname "$(realpath "$0")")
checkout=$(realpath "$here/../..")
if [[ $# -ne 2 || ! $2 =~ ^(tree|wheel|pip_git|conda)$ ]]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi
build=$(realpath "$1")
in_netns=$checkout/test/support/in_netns.sh
# shellcheck source=test/install/user.sh
source "$here/user.sh"
# shellcheck source=tools/packages.sh
source "$checkout/tools/packages.sh"

# Making the environment, in $scratch/env. Only this part may reach a package index.

make_empty_venv() {
    quietly "$cache/python/dask/bin/python" -m venv "$@" env
}

from_tree() {
    make_empty_venv --without-pip
    local site=(env/lib/python*/site-packages) part
    cp -r "$checkout/python/weft_ucp" "${site[0]}"
    mkdir "${site[0]}/weft_ucp/lib"
    cp -a "$build"/lib/lib{uc*.so*,weft_*.so} "${site[0]}/weft_ucp/lib"
    for part in bin/weft_run share/weft; do
        (cd "$build" && cp -r --parents $part "$scratch/${site[0]}/weft_ucp")
    done
}

from_wheel() {
    quietly env CMAKE_C_COMPILER_LAUNCHER="$(type -P ccache)" "$checkout/tools/wheel.sh" wheels
    make_empty_venv
    quietly env/bin/pip install --no-index wheels/weft_ucp-*-py3-none-manylinux*.whl
}

from_pip_git() {
    need git
    [[ $(git -C "$checkout" rev-parse --show-toplevel) == "$checkout" ]] ||
        skip "these sources are not a git checkout of this user's"
    make_empty_venv
    quietly env/bin/pip install "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"
}

from_conda() {
    find_conda >/dev/null || skip "no micromamba, mamba or conda is on PATH"
    cached conda/rattler-build make_conda_prefix rattler-build=0.63.0
    quietly "$cache/conda/rattler-build/bin/rattler-build" build --recipe "$checkout/conda" \
        --channel conda-forge --output-dir channel
    # The clients are compiled for this Python.
    quietly "$cache/python/dask/bin/python" -c 'import sys; print(*sys.version_info[:2], sep=".")'
    quietly "$(find_conda)" create --yes --prefix "$scratch/env" --override-channels \
        --channel "file://$scratch/channel" --channel conda-forge --strict-channel-priority \
        "file://$scratch/channel::weft-ucp" "python=$output" ucx=1.22.0
    # The recipe has the version by hand.
    quietly python -c 'from importlib.metadata import version; print(version("weft-ucp"))'
    compgen -G "channel/*/weft-ucp-$output-*" >/dev/null || fail "the recipe is not for $output"
}

# Using it.

# inside [NAME=VALUE...] COMMAND...: with that environment alone, and only loopback.
inside() {
    timeout --kill-after=10 300 "$in_netns" env -i PATH="$scratch/env/bin:/usr/bin:/bin" \
        HOME="$scratch" TMPDIR="$scratch" OPENBLAS_NUM_THREADS=1 "$@"
}

python() {
    inside python "$@"
}

site_of() {
    echo "$cache/python/$1"/lib/python*/site-packages
}

# The clients are too large to install each time, so the environment borrows them from the cache.
borrow() {
    quietly python -c 'import site; print(site.getsitepackages()[0])'
    echo "import site; site.addsitedir('$(site_of "$1")')" >"$output/client.pth"
}

check_commands() {
    quietly python -c 'import weft_ucp; print(weft_ucp.PREFIX)'
    prefix=$output
    expect "Library: +$prefix/.*lib/libucp.*rc_verbs, cuda_copy, cuda_ipc" inside weft_info -v
    expect 'tag_lat.* sm' inside weft_perf -t tag_lat -s 8 -n 100
    expect "libucs.so.0 => $prefix/" inside ldd "$prefix/bin/weft_perf"
    [[ ! -e env/bin/ucx_info || $way == conda ]] || fail "it would shadow UCX's ucx_info"

    local inheritance=(sh -c 'grep SigIgn /proc/self/status; env | sort')
    quietly inside "$prefix/bin/weft_run" "${inheritance[@]}"
    diff <(echo "$output") <(inside weft_run "${inheritance[@]}" 2>&1) ||
        fail "a job inherits that from Python"
    echo "[PASS] the commands"
}

# They take the drivers' libraries from outside the package, and need nothing else of the host's.
check_modules() {
    local drivers='lib(cuda|ibverbs|rdmacm)' module
    [[ -z $(find env -regextype egrep -regex ".*/weft_ucp.*/${drivers}[-.].*") ]] ||
        fail "the package has its own copy of a host's library"
    for module in cuda:cuda ib:ibverbs rdmacm:rdmacm; do
        expect "lib${module#*:}\.so\.1 =>" ldd "$prefix/lib/weft/libweft_${module%:*}.so"
    done
    for module in ib rdmacm; do
        quietly python -c "import ctypes; ctypes.CDLL('$prefix/lib/weft/libweft_$module.so')"
    done
    if [[ $way != pip_git ]]; then
        expect "libhwloc[^ ]* => $scratch/env/" ldd "$prefix/lib/weft/libweft_ib.so"
        quietly ldd "$prefix"/bin/weft_{info,perf}
        ! grep jansson <<<"$output" | grep -v "=> $scratch/env/" || fail "that is the host's"
    fi
    if [[ -e $build/lib/stand-in/libcuda.so.1 ]]; then
        expect 'tag_lat.* cuda_ipc' inside LD_LIBRARY_PATH="$build/lib/stand-in" \
            weft_perf -t tag_lat -m cuda -s 1M -n 10
    else
        echo "Skipped: the CUDA module's transfers, as the build has no stand-in for the driver"
    fi
    echo "[PASS] the modules"
}

# check_job PROCESSES COMMAND...: at least so many sent on Weft, and so did each that made the call.
check_job() {
    local senders process
    expect 'switched: .*the (job|shuffle) passed' inside WEFT_STATS=y PYTHONPATH=jobs "${@:2}"
    senders=$(sed -En 's/.*weft\[.*:([0-9]+)\] stats: .*transport=sm .*/\1/p' <<<"$output" | sort -u)
    [[ $(wc -w <<<"$senders") -ge $1 ]] || fail "not all of them ran on Weft: $output"
    while read -r _ process; do
        grep -qx "$process" <<<"$senders" || fail "$process did not switch: $output"
    done < <(grep -o 'switched: [0-9]*' <<<"$output")
}

too_late='already loaded /.*/lib(uc|mpi).*before importing'

check_clients() {
    cp -r "$here/python" jobs
    cp "$checkout"/test/clients/python/{dask_shuffle,nixl_blocks}.py jobs
    quietly python jobs/call.py environment
    check_job 2 python jobs/nixl_job.py "$(site_of nixl)"
    echo "[PASS] a NIXL job"

    borrow dask
    expect "$too_late" python jobs/call.py late ucxx
    check_job 3 python jobs/dask_job.py
    echo "[PASS] a Dask job"

    if [[ ! -e $cache/python/mpi4py || ! -e $cache/conda/openmpi ]]; then
        echo "Skipped: the MPI job, as mpi4py or Open MPI 5 is not installed"
        return
    fi
    borrow mpi4py
    local mpi=(MPI4PY_LIBMPI="$cache/conda/openmpi/lib/libmpi.so" OMPI_MCA_mtl=^ofi)
    expect "$too_late" inside "${mpi[@]}" MPI4PY_RC_INITIALIZE=0 python jobs/call.py late mpi4py.MPI
    check_job 2 "${mpi[@]}" "$cache/conda/openmpi/bin/mpiexec" -n 2 --allow-run-as-root \
        --oversubscribe --bind-to none python jobs/mpi_job.py
    echo "[PASS] an MPI job"
}

way=$2
[[ -e $cache/python/dask && -e $cache/python/nixl ]] || skip "Dask or NIXL is not installed"
"$in_netns" true || skip "no network namespace can be made"
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"from_$way"
if [[ $way != tree ]]; then
    check_commands
    check_modules
fi
check_clients
