#!/bin/bash
# Tests gradwire run with real processes. Run it in the build folder.
# shellcheck disable=SC2016 # the ranks' shells expand what is quoted here
set -u
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"

ranks() { ./gradwire run -n "$1" sh -c "$2" "$work"; }
# shellcheck disable=SC2317 # called through eventually
gone() { [[ ! -e /proc/$1 ]]; }

expect variables $'[0] 0 0 2 9\n[1] 1 1 2 9' \
    "$(OMP_NUM_THREADS=9 ranks 2 'echo $RANK $LOCAL_RANK $WORLD_SIZE $OMP_NUM_THREADS' | sort)"
expect "streams stay apart" '[0] b' "$(ranks 1 'echo a; echo b >&2' 2>&1 >/dev/null)"
expect "line ends" $'[0] a\r[0] b\r\n[0] c\n.' "$(ranks 1 'printf "a\rb\r\nc"' && echo .)"
expect "long lines stay whole" $'300004\n300004' \
    "$(ranks 2 'printf "%0300000d\n" 1' | awk '{ print length }')"
printf '%b' "$(printf '\\0%o' {0..255})" '\n' >"$work/bytes"
expect "every byte is passed on" "$(od -An -tx1 "$work/bytes")" \
    "$(./gradwire run -n 1 --no-labels cat "$work/bytes" | od -An -tx1)"
expect "errors keep their labels" '[0] b' "$(./gradwire run -n 1 --no-labels sh -c 'echo b >&2' 2>&1)"
# The rank cannot end, and so flush its output, until its line has been read.
mkfifo "$work/answer"
exec 3<>"$work/answer"
expect "printf is shown at once" '[0] early' \
    "$(./gradwire run -n 1 tests/cli/rank print <&3 | { timeout 20 head -1; echo >&3; })"
exec 3>&-
expect "no colours in a log" '[0] dumb' "$(TERM=xterm ranks 1 'echo $TERM')"
expect "closed output" 141 "$(ranks 2 yes 2>/dev/null | head -1 >/dev/null; echo "${PIPESTATUS[0]}")"
expect "full disk" 1 "$(ranks 1 'echo a' >/dev/full 2>&1; echo $?)"
expect "first failure" $'gradwire: rank 1 failed first: exit status 7\n7' \
    "$(ranks 3 '[ $RANK = 1 ] && exit 7; exec sleep 600' 2>&1; echo $?)"
spared() { ./gradwire run -n 3 --survive "$1" sh -c "$2" 2>&1; echo $?; }
expect "a spare rank fails" $'[2] on\ngradwire: rank 1 failed first: exit status 7
gradwire: 1 of 3 ranks failed\n0' \
    "$(spared 1 'case $RANK in 1) exit 7 ;; 2) sleep 1.5; echo on ;; esac')"
expect "one failure too many" 7 "$(spared 1 '[ $RANK = 0 ] && exec sleep 600; exit 7' | tail -1)"
expect "no rank to survive" $'gradwire: --survive takes 0 to 2 ranks, not \'3\'\n2' "$(spared 3 true)"
expect "missing program" $'gradwire: cannot start \'./absent\': No such file or directory\n127' \
    "$(./gradwire run -n 3 ./absent 2>&1; echo $?)"
for count in 0 -1 2x 4097; do
    expect "-n $count" 2 "$(ranks "$count" true 2>/dev/null; echo $?)"
done
for signal in TERM KILL; do
    ./gradwire run -n 1 sh -c 'setsid sleep 60 & echo $! >"$0"; wait' "$work/$signal" &
    eventually test -s "$work/$signal"
    kill -s $signal $!
    wait $!
    status=$?
    expect "status after $signal" $((128 + $(kill -l $signal))) $status
    eventually gone "$(<"$work/$signal")"
    expect "no grandchild after $signal" 0 $?
done

# With labels, 24000 bytes overfill a pipe that nobody reads, and the rest fits the terminal.
# The rank notes TERM and carries on, so only KILL ends it.
mkfifo "$work/stalled"
exec 3<>"$work/stalled"
./gradwire run -n 1 --grace 1 sh -c 'trap "echo >$0/termed" TERM; yes | head -c 24000; echo $$ >"$0/stubborn"
    while :; do sleep 0.1; done' "$work" >"$work/stalled" 2>&1 3>&- &
eventually test -s "$work/stubborn"
expect "the rank gets past its output" 0 $?
kill -s TERM $!
eventually test -s "$work/termed"
expect "TERM arrives though the reader stalls" 0 $?
eventually gone "$(<"$work/stubborn")"
expect "KILL follows TERM" 0 $?
eventually gone $!
expect "the launcher ends though the reader stalls" 0 $?
exec 3>&-
wait $!
expect "status after TERM and KILL" 137 $?

expect "a slow reader loses nothing" 20000 \
    "$(ranks 1 'yes | head -n 20000; exit 3' 2>/dev/null | { sleep 2.5; wc -l; })"
finish
