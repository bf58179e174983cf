# shellcheck shell=bash
# Runs a script's stages, some side by side, and lists how each ended and how long it took. A stage
# that fails stops only those that need it.

stage_records=$(mktemp -d)
declare -A stage_jobs=()

# A job is a process group, which an interrupt from the terminal does not reach.
stop_stages() {
    local job
    for job in "${stage_jobs[@]}"; do
        kill -- "-$job" 2>/dev/null || true
    done
    rm -rf "$stage_records"
}
trap stop_stages EXIT
# Some tools turn an interrupt into a plain failure, after which the next stage would start.
trap 'exit 130' INT

# stage NAME COMMAND...
stage() {
    local started=$SECONDS verdict=passed
    announce "$1"
    # As the left of an ||, COMMAND would go on after an error.
    set +e
    (
        set -e
        "${@:2}"
    )
    case $? in
    0) ;;
    77) verdict=skipped ;;
    *) verdict=FAILED ;;
    esac
    set -e
    printf '%-8s%5d s  %s\n' $verdict $((SECONDS - started)) "$1" | tee -a "$stage_records/list"
}

stage_passed() {
    grep -qx "passed .* s  $1" "$stage_records/list"
}

# in_background JOB COMMAND...: its output is held back until `join_job JOB`.
in_background() {
    set -m
    "${@:2}" </dev/null >"$stage_records/$1.log" 2>&1 &
    set +m
    stage_jobs[$1]=$!
}

# when_idle COMMAND...: from here on, this job gives way to everything else.
when_idle() {
    chrt --idle --pid 0 $BASHPID || true
    "$@"
}

# Does nothing if there is no such job.
join_job() {
    [[ -v stage_jobs[$1] ]] || return 0
    wait "${stage_jobs[$1]}" || echo "FAILED   the job $1" >>"$stage_records/list"
    unset "stage_jobs[$1]"
    cat "$stage_records/$1.log"
}

# Fails if any stage did.
report_stages() {
    announce "The stages, of which some overlapped"
    cat "$stage_records/list"
    local time="$((SECONDS / 60)) min $((SECONDS % 60)) s"
    if grep -q ^FAILED "$stage_records/list"; then
        announce "FAILED, after $time"
        return 1
    fi
    announce "All passed in $time"
}
