#!/usr/bin/env bash
# On a fresh Debian or Ubuntu machine: installs what the tests need, and runs them.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh
source tools/stages.sh

usage() {
    cat <<'END'
usage: tools/test.sh [--all | --full] [--lint] [--serial] [FLAVOUR...]
  --all      also run the tests in test/long_tests.txt, and those for aarch64
  --full     as --all, with the long suites in full rather than a cut of each
  --lint     run the linters too
  --serial   neither build nor lint while tests run
  FLAVOUR    release, asan, tsan or aarch64; the first three unless some are named
END
}

# The ctest label that a flavour runs. Release runs every test.
declare -A label=([release]="" [asan]=sanitize [tsan]=threads [aarch64]=aarch64)

configure() {
    local options
    case $1 in
    release) options=(-DCMAKE_BUILD_TYPE=Release) ;;
    asan) options=("-DWEFT_SANITIZE=address,undefined") ;;
    tsan) options=(-DWEFT_SANITIZE=thread) ;;
    aarch64)
        options=(-DCMAKE_BUILD_TYPE=Release -DWEFT_CUDA=OFF -DWEFT_VERBS=OFF
            -DCMAKE_TOOLCHAIN_FILE=test/aarch64/toolchain.cmake -DCMAKE_SYSROOT="$cache/arm64")
        ;;
    esac
    # UCX may still be on its way into the cache.
    local ucx=$cache/conda/ucx
    if [[ $1 != aarch64 ]] && { find_conda >/dev/null || [[ -e $ucx/lib/libucp.so ]]; }; then
        options+=(-DWEFT_UCX_PREFIX="$ucx" -DWEFT_UCX_LIB_DIR="$ucx/lib")
    fi
    cmake -S . -B "build-test/$1" -G Ninja -DWEFT_WERROR=ON "${options[@]}"
}

# The product, and every folder of tests but those in which none has the flavour's label.
targets() {
    local tests=build-test/$1/test folder
    echo src/all tools/all
    sed -n 's/^subdirs("\(.*\)")$/\1/p' "$tests/CTestTestfile.cmake" | while read -r folder; do
        if ! has_tests "$tests/$folder" || has_tests "$tests/$folder" -L "^${label[$1]}$"; then
            echo "test/$folder/all"
        fi
    done
}

# has_tests FOLDER [CTEST_OPTION...]
has_tests() {
    [[ $(ctest --test-dir "$1" --show-only "${@:2}" 2>/dev/null) != *"Total Tests: 0"* ]]
}

build() {
    if [[ $1 == aarch64 && -n $(aarch64_obstacle) ]]; then
        echo "Skipped: the tests for aarch64, as $(aarch64_obstacle)"
        return 77
    fi
    configure "$1"
    local wanted=(all)
    [[ -z ${label[$1]} ]] || read -ra wanted < <(targets "$1" | xargs)
    ninja -C "build-test/$1" -j "$(nproc)" -k 0 "${wanted[@]}"
}

# By name, as ctest ignores a pattern that has too many parentheses.
long_tests() {
    ctest --test-dir "build-test/$1" --show-only | sed -n 's/^ *Test *#[0-9]*: //p' |
        grep -xEf <(awk -v flavour="$1" '$1 == flavour { print $2 }' test/long_tests.txt) |
        sed 's/.*/^&$/' | paste -sd '|'
}

run_tests() {
    local status=0 choice=()
    if [[ -n ${label[$1]} ]]; then
        choice=(--label-regex "^${label[$1]}$")
        # These differ little from another set-up, and the release flavour has run them.
        [[ ${WEFT_TEST_FULL-} == 1 ]] || choice+=(--label-exclude '^variation$')
    fi
    $all || [[ -z $(long_tests "$1") ]] || choice+=(--exclude-regex "$(long_tests "$1")")
    ctest --test-dir "build-test/$1" --parallel "$(nproc)" --output-on-failure --no-tests=error \
        "${choice[@]}" || status=1
    # ctest lists the skipped tests, but not why.
    grep -aih 'skipped: ' "build-test/$1/Testing/Temporary/LastTest.log" | sort -u || true
    return $status
}

build_each() {
    local flavour
    for flavour in "$@"; do
        stage "build $flavour" build "$flavour"
    done
}

test_each() {
    local flavour
    for flavour in "$@"; do
        if stage_passed "build $flavour"; then
            stage "test $flavour" run_tests "$flavour"
        fi
    done
}

wants_aarch64() {
    [[ " ${flavours[*]} " == *" aarch64 "* && -z $(aarch64_obstacle) ]]
}

install_system_packages() {
    install_test_packages
    if $all; then
        install_long_test_packages
    fi
    if wants_aarch64; then
        install_aarch64_packages
    fi
    if $lint; then
        install_lint_packages
    fi
}

run_linters() {
    [[ -e build-test/release/compile_commands.json ]] || configure release
    tools/lint.sh build-test/release
}

# Many tests mostly sleep, so the other builds and the linters get the time that they leave.
meanwhile() {
    if $serial; then "${@:2}"; else in_background "$1" when_idle "${@:2}"; fi
}

all=false lint=false serial=false flavours=()
for option in "$@"; do
    case $option in
    --all) all=true ;;
    --full) all=true && export WEFT_TEST_FULL=1 ;;
    --lint) lint=true ;;
    --serial) serial=true ;;
    release) flavours=(release "${flavours[@]}") ;; # first, as the linters read its folder
    asan | tsan | aarch64) flavours+=("$option") ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
    esac
done
if [[ ${#flavours[@]} -eq 0 ]]; then
    flavours=(release asan tsan)
    ! $all || flavours+=(aarch64)
fi
first=${flavours[0]} others=("${flavours[@]:1}")

stage "install system packages" install_system_packages
stage_passed "install system packages" || report_stages

in_background peers stage "install peers" install_test_peers
build_each "$first"
join_job peers

meanwhile builds build_each "${others[@]}"
if $lint; then
    meanwhile linters stage lint run_linters
fi
test_each "$first"
join_job builds
test_each "${others[@]}"
join_job linters
report_stages
