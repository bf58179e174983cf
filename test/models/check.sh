#!/usr/bin/env bash
# Checks a model in full with spin, and then once without each part that it marks with HAS(), which
# must fail. If the whole model fails, `./pan -r` in WORK_DIR replays how.
# usage: check.sh MODEL.pml WORK_DIR
set -euo pipefail

if [[ $# -ne 2 ]]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi
if ! command -v spin >/dev/null; then
    echo "Skipped: spin is not installed" >&2
    exit 77
fi
model=$(basename "$1")
mapfile -t parts < <(grep -v '^#define HAS' "$1" | grep -oP 'HAS\(\K\w+' | sort -u)

# One verifier serves for all, as compiling it takes longer than most searches.
script=
for number in "${!parts[@]}"; do
    script+="s/HAS(${parts[number]})/c_expr { cut != $number }/g;"
done
mkdir -p "$2"
sed "$script" "$1" >"$2/$model"
cd "$2"
spin ${WEFT_TEST_FULL:+-DFULL} -a "$model"
cat >cut.h <<'END'
#include <stdlib.h>
static int cut;
__attribute__((constructor)) static void choose(void) { cut = atoi(getenv("CUT") ?: "-1"); }
END
cc -O1 -w -DSAFETY -DNOFAIR -DMEMLIM=2048 -include cut.h -o pan pan.c

verify() {
    CUT=${1--1} ./pan -n -m1000000 -w22 >report.txt || true
}

verify
if ! grep -q 'errors: 0$' report.txt || grep -qE 'not completed|depth too small' report.txt; then
    cat report.txt >&2
    exit 1
fi
echo "$model holds in$(sed -n 's/^ *\(.*\) states, stored.*/ \1/p' report.txt) states"

status=$((${#parts[@]} == 0))
for number in "${!parts[@]}"; do
    part=${parts[number]}
    verify "$number"
    if fault=$(grep -m1 -oE '^pan:1: (assertion violated|invalid end state)' report.txt); then
        echo "  without $part: ${fault#pan:1: }"
    else
        echo "  without $part it holds all the same, so the model is blind to that" >&2
        status=1
    fi
done
exit $status
