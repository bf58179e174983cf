#!/usr/bin/env bash
# On a fresh Debian or Ubuntu machine: installs what the tests need, and runs them all.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

usage() {
    cat <<'END'
usage: tools/test.sh [--full] [--lint]
  --full   run the clients in full, not a quick cut of each
  --lint   run the linters too
END
}

# build NAME [CMAKE_OPTION...]
build() {
    announce "Building build-test/$1"
    cmake -S . -B "build-test/$1" -G Ninja -DWEFT_WERROR=ON \
        -DWEFT_UCX_PREFIX="$ucx_prefix" -DWEFT_UCX_LIB_DIR="${ucx_prefix:+$ucx_prefix/lib}" "${@:2}"
    cmake --build "build-test/$1"
}

# run_tests NAME [CTEST_OPTION...]
run_tests() {
    announce "Testing build-test/$1"
    ctest --test-dir "build-test/$1" --parallel "$(nproc)" --output-on-failure --no-tests=error \
        "${@:2}"
    # ctest lists the skipped tests, but not why.
    grep -aih 'skipped: ' "build-test/$1/Testing/Temporary/LastTest.log" | sort -u || true
}

lint=false
for option in "$@"; do
    case $option in
    --full) export WEFT_TEST_FULL=1 ;;
    --lint) lint=true ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
    esac
done

install_test_packages
ucx_prefix=$cache/conda/ucx
[[ -e $ucx_prefix/lib/libucp.so ]] || ucx_prefix=

build release -DCMAKE_BUILD_TYPE=Release
if $lint; then
    tools/lint.sh build-test/release
fi
run_tests release

build asan -DWEFT_SANITIZE=address,undefined
run_tests asan --label-regex '^sanitize$'

build tsan -DWEFT_SANITIZE=thread
run_tests tsan --label-regex '^threads$'

build no-cuda -DWEFT_CUDA=OFF -DWEFT_TESTS=OFF
build-test/no-cuda/bin/weft_info -v

announce "All passed in $((SECONDS / 60)) min $((SECONDS % 60)) s"
