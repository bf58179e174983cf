# shellcheck shell=bash
# Installs what Weft is built and tested with. Sourced by the set-up scripts, from the checkout's
# root. Peers and clients go into a cache outside the checkout; only Debian's go into the system.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/weft

announce() {
    printf '\n== %s\n' "$*"
}

as_root() {
    if [[ $(id -u) -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

install_debian_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Going on, in the hope that it has the likes of: $*"
        return
    fi
    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    announce "Installing ${missing[*]}"
    [[ -n ${apt_is_current-} ]] || as_root apt-get update -qq
    apt_is_current=yes
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

install_build_packages() {
    install_debian_packages gcc libc6-dev make cmake pkg-config libjansson-dev \
        libibverbs-dev librdmacm-dev libhwloc-dev libnuma-dev
}

# cached FOLDER MAKER PIN...: runs `MAKER FOLDER PIN...`, unless it has made FOLDER from these pins.
cached() {
    local folder=$cache/$1 maker=$2 pins=("${@:3}")
    [[ $(cat "$folder/.pins" 2>/dev/null) != "${pins[*]}" ]] || return 0
    announce "Installing ${pins[*]} into $folder"
    rm -rf "$folder"
    mkdir -p "${folder%/*}"
    "$maker" "$folder" "${pins[@]}"
    echo "${pins[*]}" >"$folder/.pins"
}

find_conda() {
    type -P micromamba || type -P mamba || type -P conda
}

make_conda_prefix() {
    "$(find_conda)" create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}

make_venv() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# NIXL's wheel asks for PyTorch and CUDA, which host memory does not need.
make_bare_venv() {
    make_venv "$1" --no-deps "${@:2}"
}

# The wheel has no tests.
unpack_mpi4py_tests() {
    "$cache/python/mpi4py/bin/pip" download --quiet --disable-pip-version-check --no-deps \
        --no-binary mpi4py --dest "$1" "$2"
    tar -xf "$1"/mpi4py-*.tar.gz -C "$1" --no-same-owner --strip-components=1 \
        --wildcards --no-wildcards-match-slash '*/test'
}

# Debian's arm64 packages and all that they need. apt keeps its lists for them here, so the system
# gains no foreign architecture.
unpack_arm64_packages() {
    local work=$1/apt package
    mkdir -p "$work"/{lists,archives}/partial
    touch "$work/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State::Lists="$work/lists" -o Dir::State::Status="$work/status"
        -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${@:2}"
    for package in "$work"/archives/*.deb; do
        dpkg-deb --extract "$package" "$1"
    done
    rm -rf "$work"
    # From Debian 13 on, no package has files in /lib, where programs look for their loader.
    [[ -e $1/lib ]] || ln -s usr/lib "$1/lib"
}

# Prints why the aarch64 tests cannot be set up here, or nothing.
aarch64_obstacle() {
    if [[ $(uname -m) != x86_64 ]] || ! grep -qsx ID=debian /etc/os-release; then
        echo "they are set up only on Debian for x86-64"
    elif is_installed gcc-multilib; then
        echo "installing the cross compiler would remove gcc-multilib"
    fi
}

install_test_packages() {
    install_build_packages
    install_debian_packages g++ ninja-build libcriterion-dev iproute2 nftables util-linux mount \
        python3 python3-venv openmpi-bin libopenmpi-dev mpich libmpich-dev netpipe-openmpi
    # For the test of settings under a Turkish locale.
    install_debian_packages locales
    # For test/install.
    install_debian_packages git dpkg-dev groff-base
}

install_long_test_packages() {
    # For test/fuzz, test/models and test/install's build with Clang.
    install_debian_packages clang libclang-rt-dev spin
    # For the soft-RoCE guest of test/ib/guest.sh.
    install_debian_packages qemu-system-x86 busybox-static kmod cpio \
        ibverbs-providers ibverbs-utils rdmacm-utils perftest
}

install_aarch64_packages() {
    install_debian_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    cached arm64 unpack_arm64_packages libcriterion-dev libjansson-dev
}

# What goes into the cache. The release build needs none of it, and runs meanwhile.
install_test_peers() {
    if find_conda >/dev/null; then
        local ucx=ucx=1.22.0 mpi4py=mpi4py==4.1.2
        cached conda/ucx make_conda_prefix "$ucx"
        cached conda/openmpi make_conda_prefix openmpi=5.0.11 ucc=1.8.0 "$ucx"
        cached conda/mpich make_conda_prefix mpich=5.0.2 "$ucx"
        cached python/mpi4py make_venv "$mpi4py"
        cached mpi4py unpack_mpi4py_tests "$mpi4py"
    else
        echo "No micromamba, mamba or conda is on PATH, so the tests that need UCX 1.22," \
            "Open MPI 5 or MPICH 5 will be skipped."
    fi

    if python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        cached python/nixl make_bare_venv nixl-cu13==1.5.2 numpy==2.4.6
        cached python/dask make_venv ucxx-cu13==0.52.0 distributed-ucxx-cu13==0.52.0 \
            libucx-cu13==1.21.0 dask==2026.7.1 distributed==2026.7.1 numpy==2.4.6 \
            pytest==9.2.0 pytest-asyncio==1.5.0 pytest-rerunfailures==16.7
    else
        echo "The tests with UCXX, Dask and NIXL need Python 3.11 or later, and will be skipped."
    fi
}

# UCX and the clients come with the tests' packages.
install_benchmark_packages() {
    install_debian_packages iproute2 util-linux python3 python3-venv libfabric-bin
    cached python/plots make_venv matplotlib==3.11.2
}

install_wheel_packages() {
    install_build_packages
    install_debian_packages python3 python3-venv
    cached python/wheel make_venv build auditwheel==6.8.2 patchelf==0.19.3.0
}

install_lint_packages() {
    install_debian_packages git clang-tidy shellcheck python3 python3-venv
    # Each release of these formats or warns a little differently, so they are pinned too.
    cached python/lint make_venv clang-format==14.0.6 ruff==0.17.8 mypy==2.5.0
}
