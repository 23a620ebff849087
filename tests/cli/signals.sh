#!/bin/bash
# Tests the grace after a signal, and suspending a job. Run it in the build folder.
# shellcheck disable=SC2016,SC2317 # the ranks' shells expand what is quoted; eventually calls some
set -u
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"

# saver NAME SECONDS: on TERM, takes so long to save. It sleeps in the background, since a shell
# that is stopped in the vfork() for a foreground command does not show as stopped.
cat >"$work/saver" <<'SAVER'
trap 'sleep "$2" & echo >"$1.saving$RANK"; wait $!; echo saved >"$1.saved$RANK"; exit 0' TERM
echo $$ >"$1.pid$RANK"
while :; do sleep 0.1 & wait $!; done
SAVER
both() { [[ -s $work/$1.${2}0 && -s $work/$1.${2}1 ]]; }
saves() { cat "$work/$1".saved? 2>/dev/null | wc -l; }
is_stopped() { grep -q '^State:.T' "/proc/$1/status"; }
is_running() { ! is_stopped "$1"; }

# This one runs beside the others.
./gradwire run -n 2 sh "$work/saver" "$work/slow" 8 2>/dev/null &
slow=$!
eventually both slow pid
kill -s TERM $slow

./gradwire run -n 2 sh -c 'sh "$0" "$@"; true' "$work/saver" "$work/wrapped" 1 2>/dev/null &
eventually both wrapped pid
kill -s TERM $!
wait $!
expect "programs under a shell that TERM ends at once still save" 2 "$(saves wrapped)"

./gradwire run -n 2 --grace 1 sh "$work/saver" "$work/late" 60 2>"$work/said" &
eventually both late pid
kill -s TERM $!
wait $!
expect "status past the grace" 137 $?
expect "the grace is named" 1 "$(grep -c 'not ended 1 s after the signal: --grace' "$work/said")"
told='gradwire: the job was told to end, by signal 15 (Terminated)'
expect "no rank is blamed past the grace" "$told" "$(tail -1 "$work/said")"

# cancelled NAME TRAP: the last line and the status of a job whose rank 1 does that on TERM.
cancelled() {
    ./gradwire run -n 2 sh -c 'if [ $RANK = 1 ]; then trap "$1" TERM; else trap "exit 0" TERM; fi
        echo $$ >"$0.pid$RANK"; while :; do sleep 0.1; done' "$work/$1" "$2" 2>"$work/said" &
    eventually both "$1" pid
    kill -s TERM $!
    wait $!
    echo "$? $(tail -1 "$work/said")"
}
expect "a rank that obeys is not blamed" "143 $told" "$(cancelled obeys -)"
expect "one that fails to save is" '5 gradwire: rank 1 failed first: exit status 5' \
    "$(cancelled fails 'exit 5')"

./gradwire run -n 2 --grace 3 sh "$work/saver" "$work/paused" 1.5 2>/dev/null &
job=$!
eventually both paused pid
for phase in running saving; do
    if [[ $phase == saving ]]; then
        kill -s TERM $job
        eventually both paused saving
    fi
    processes=("$job" "$(<"$work/paused.pid0")" "$(<"$work/paused.pid1")")
    kill -s TSTP $job # as Ctrl-Z does
    for process in "${processes[@]}"; do
        eventually is_stopped "$process"
        expect "stopped while $phase" 0 $?
    done
    [[ $phase == running ]] || sleep 3.5
    kill -s CONT $job # as fg does
    for process in "${processes[@]}"; do
        eventually is_running "$process" 2>/dev/null
        expect "continued while $phase" 0 $?
    done
done
eventually both paused saved
expect "time spent stopped is not taken from the grace" 2 "$(saves paused)"

wait $slow
expect "status after slow saves" 0 $?
expect "ranks that need 8 s both save" 2 "$(saves slow)"
finish
