# shellcheck shell=bash
# Running commands as an ordinary user with a bare environment, and judging what they print.

nobody=65534

fail() {
    echo "$0: $*" >&2
    exit 1
}

skip() {
    echo "Skipped: $*" >&2
    exit 77
}

need() {
    local program
    for program in "$@"; do
        type -P "$program" >/dev/null || skip "$program is not installed"
    done
}

# Starts the script again in a network namespace. There everybody seems to be root, so who is
# running it is noted first.
enter_own_network() {
    [[ -z ${TEST_REAL_UID-} ]] || return 0
    local in_netns
    in_netns=$(dirname "$(realpath "$0")")/../support/in_netns.sh
    "$in_netns" true || skip "no network namespace can be made"
    TEST_REAL_UID=$(id -u) exec "$in_netns" "$0" "$@"
}

give_to_user() {
    [[ $TEST_REAL_UID -ne 0 ]] || chown -R $nobody:$nobody "$@"
}

# Not under TMPDIR, which may be closed to the user.
enter_scratch() {
    umask 022
    scratch=$(realpath "$(mktemp -d /tmp/weft-install.XXXXXX)")
    trap 'rm -rf "$scratch"' EXIT
    give_to_user "$scratch"
    cd "$scratch" || exit
}

# as_user [NAME=VALUE...] COMMAND...
as_user() {
    local become=()
    [[ $TEST_REAL_UID -ne 0 ]] || become=(setpriv --reuid="$nobody" --regid="$nobody" --clear-groups)
    timeout --kill-after=10 600 "${become[@]}" \
        env -i PATH="$PATH" HOME="$scratch" TMPDIR="$scratch" "$@"
}

# quietly COMMAND...: it must succeed. What it printed is left in $output.
quietly() {
    output=$("$@" 2>&1) || fail "this failed: $*"$'\n'"$output"
}

# expect PATTERN COMMAND...
expect() {
    quietly "${@:2}"
    [[ $output =~ $1 ]] || fail "'$1' is not in the output of: ${*:2}"$'\n'"$output"
}
