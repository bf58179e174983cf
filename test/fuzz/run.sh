#!/usr/bin/env bash
# Builds the fuzzers with clang, ASan and UBSan, and runs them.
#
#     run.sh BUILD_DIR                        each on a fixed number of inputs, from a fixed seed
#     run.sh BUILD_DIR SECONDS [TARGET...]    each for that long, growing BUILD_DIR/corpus
#
# An input that fails is saved in BUILD_DIR/findings. BUILD_DIR/bin/fuzz_TARGET FILE replays it.
set -euo pipefail
here=$(dirname "$(realpath "$0")")

if [[ $# -lt 1 || ! ${2-1} =~ ^[1-9][0-9]*$ ]]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi
build=$(realpath -m "$1") seconds=${2-}
targets=("${@:3}")

skip() {
    echo "Skipped: $1" >&2
    exit 77
}

build_fuzzers() {
    [[ -e $build/build.ninja ]] ||
        cmake -S "$here/../.." -B "$build" -G Ninja -DCMAKE_C_COMPILER=clang \
            -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="$1 -gline-tables-only" \
            -DWEFT_SANITIZE=address,undefined,fuzzer-no-link
    cmake --build "$build" --parallel "$(nproc)" --target fuzzers
}

fuzz() {
    local name=$1 corpus=$build/corpus/$1 log=$build/$1.log limits=("-max_total_time=$seconds")
    if [[ -z $seconds ]]; then
        corpus=$build/short/$name limits=(-runs=1000 -seed=1)
        rm -rf "$corpus"
    fi
    mkdir -p "$corpus" "$build/findings"
    if FUZZ_SEEDS=$corpus "$build/bin/fuzz_$name" "${limits[@]}" -max_len=4096 -timeout=120 \
        -malloc_limit_mb=2000000000 -close_fd_mask=1 -artifact_prefix="$build/findings/$name-" \
        "$corpus" 2>"$log"; then
        sed -n "s/^#\([0-9]*\).*DONE *cov: \([0-9]*\).*/$name: \1 inputs, \2 edges/p" "$log"
    else
        grep -vE '^#[0-9]|NEW_FUNC' "$log" | tail -n 100 >&2
        return 1
    fi
}

command -v clang >/dev/null || skip "clang is not installed"
compgen -G "$(clang -print-resource-dir)/lib/*/libclang_rt.fuzzer*" >/dev/null ||
    skip "clang's libFuzzer is not installed"
"$here/../support/in_netns.sh" unshare --pid --fork --mount-proc true ||
    skip "the fuzzers need network and PID namespaces of their own"

mkdir -p "$build"
# A short run spends most of its time compiling.
build_fuzzers "${seconds:+-O1}" >"$build/build.log" 2>&1 || {
    cat "$build/build.log" >&2
    exit 1
}
if [[ ${#targets[@]} -eq 0 ]]; then
    for program in "$build"/bin/fuzz_*; do
        targets+=("${program##*/fuzz_}")
    done
fi

export -f fuzz
export build seconds
# shellcheck disable=SC2016 # The inner shell expands it.
printf '%s\n' "${targets[@]}" | xargs --max-procs="$(nproc)" -n 1 bash -c 'fuzz "$1"' bash
