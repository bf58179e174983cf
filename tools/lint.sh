#!/usr/bin/env bash
# Runs every linter over the checkout, and fails at the end if any of them did.
# usage: tools/lint.sh [BUILD_DIR]   clang-tidy reads how each file is compiled from BUILD_DIR
set -euo pipefail
build=$(realpath "${1:-$(dirname "$0")/../build-test/release}")
cd "$(dirname "$0")/.."
source tools/packages.sh

failed=()

sources() {
    git ls-files --cached --others --exclude-standard -- "$@"
}

shell_scripts() {
    git grep --untracked -lE '^#(!.*[/ ](ba)?sh$| shellcheck shell=)' -- ':!*.md' ':!*.py'
}

# clang-tidy would analyse a file again for each target that has it. This writes a database with one
# command for each file and set of macros, and prints the files.
distinct_c_files() {
    mkdir -p "$build/lint"
    python3 - "$build" <<'END'
import json, re, sys

units = json.load(open(f"{sys.argv[1]}/compile_commands.json"))
distinct = {(u["file"], *re.findall(r" -D(?!\w+_EXPORTS\b)\S+", u["command"])): u for u in units}
json.dump(list(distinct.values()), open(f"{sys.argv[1]}/lint/compile_commands.json", "w"))
print(*sorted({u["file"] for u in units if u["file"].endswith(".c")}), sep="\n")
END
}

# [batch=FILES] lint TOOL [ARGUMENT...], with the files on standard input.
lint() {
    local started=$SECONDS
    announce "$*"
    xargs --no-run-if-empty --delimiter='\n' --max-procs="$(nproc)" \
        --max-args="${batch:-1000}" "$@" || failed+=("$1")
    echo "$1 took $((SECONDS - started)) s"
}

if [[ ! -e $build/compile_commands.json ]]; then
    echo "$0: $build is not configured; name a build folder, or run tools/test.sh --lint" >&2
    exit 2
fi
install_lint_packages
PATH=$cache/python/lint/bin:$PATH

lint clang-format --dry-run --Werror < <(sources '*.[ch]' '*.cc' '*.cu')
lint tools/check_includes.py < <(sources 'src/*.[ch]')
lint shellcheck --external-sources < <(shell_scripts)
lint ruff check --no-cache < <(sources '*.py')
lint ruff format --no-cache --diff < <(sources '*.py')
lint mypy --strict --cache-dir="$build/mypy" < <(sources '*.py' ':!test')
c_files=$(distinct_c_files)
# Most of the analyser's time goes to the few functions that use up its budget of states.
budget=75000
[[ ${WEFT_TEST_FULL-} != 1 ]] || budget=225000
batch=4 lint clang-tidy --quiet -p "$build/lint" --extra-arg=-fno-caret-diagnostics \
    --extra-arg={-Xclang,-analyzer-config,-Xclang,"max-nodes=$budget"} <<<"$c_files"

if [[ ${#failed[@]} -gt 0 ]]; then
    echo "These found faults: ${failed[*]}" >&2
    exit 1
fi
