#!/usr/bin/env bash
# Runs one part of the core suite, inside emulate.sh.
#
#     suite.sh BUILD_DIR unit    the unit tests
#     suite.sh BUILD_DIR SETUP   the API suite, in a set-up of test/api/run.sh
#
# The emulator is slow to start a process, so a set-up runs only a cut unless WEFT_TEST_FULL=1.
set -euo pipefail
if [[ $# -ne 2 ]]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi
build=$1
part=$2

"$build/bin/weft_info" -v | grep 'aarch64'
[[ $part != unit ]] || exec "$build/bin/weft_unit_tests"

case ${WEFT_TEST_FULL-}:$part in
1:*) prefixes=("") ;;
*:self) prefixes=(tag/every_size_reaches) ;;
*:sm) prefixes=(tag/every_size_reaches tag/order_holds atomic/ threads/ rma/a_fence am/eager_data
    wakeup/sleepers_connect failure/every_request_ends_once path/shared_memory) ;;
*:tcp) prefixes=(tag/every_size_reaches stream/writes_and listener/an_accepted
    failure/what_was_sent) ;;
*)
    echo "Skipped: aarch64's other set-ups, which run with tools/test.sh --full" >&2
    exit 77
    ;;
esac

# Criterion's runner would start one more process for each test.
for prefix in "${prefixes[@]}"; do
    TEST_TIMEOUT=300 "$(dirname "$0")/../api/run.sh" "$build" "$part" --direct "$prefix" || {
        echo "$0: in $part, the tests that begin '$prefix' failed, or there are none" >&2
        exit 1
    }
done
