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

compiled_c_files() {
    python3 -c 'import json, sys
print(*sorted({unit["file"] for unit in json.load(sys.stdin)}), sep="\n")' \
        <"$build/compile_commands.json" | grep '\.c$'
}

# [batch=FILES] lint TOOL [ARGUMENT...], with the files on standard input.
lint() {
    announce "$*"
    xargs --no-run-if-empty --delimiter='\n' --max-procs="$(nproc)" \
        --max-args="${batch:-1000}" "$@" || failed+=("$1")
}

if [[ ! -e $build/compile_commands.json ]]; then
    echo "$0: $build is not configured; name a build folder, or run tools/test.sh --lint" >&2
    exit 2
fi
install_lint_packages
PATH=$cache/python/lint/bin:$PATH

lint clang-format --dry-run --Werror < <(sources '*.[ch]' '*.cc' '*.cu')
lint shellcheck --external-sources < <(shell_scripts)
lint ruff check --no-cache < <(sources '*.py')
lint ruff format --no-cache --diff < <(sources '*.py')
lint mypy --strict --cache-dir="$build/mypy" < <(sources '*.py' ':!test')
batch=4 lint clang-tidy --quiet -p "$build" < <(compiled_c_files)

if [[ ${#failed[@]} -gt 0 ]]; then
    echo "These found faults: ${failed[*]}" >&2
    exit 1
fi
