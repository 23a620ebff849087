#!/bin/bash
# Tests which rank gradwire run blames. Run it in the build folder.
# shellcheck disable=SC2016 # the ranks' shells expand what is quoted here
set -u
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"
export UCX_NET_DEVICES=lo
# These ranks exit with their contexts open, and the leak checker crashes on UCX's running thread.
export ASAN_OPTIONS=detect_leaks=0

outcome() { ./gradwire run -n 3 "$@" 2>&1; echo $?; }
rank=tests/cli/rank
first='gradwire: rank 1 failed first:'

# These wait for deadlines, beside the others.
for way in stall chain wake linger; do
    outcome $rank $way >"$work/$way" &
done

for transport in shm ucx; do
    for way in abort leave; do
        expect "$way over $transport" "$first exit status 7"$'\n7' \
            "$(GRADWIRE_TRANSPORT=$transport outcome $rank $way)"
    done
done
for way in signal abort-signal; do
    expect "$way" "$first killed by signal 9 (Killed)"$'\n137' "$(outcome $rank $way)"
done
expect "a signal under a shell that is slow to end" "$first exit status 137"$'\n137' "$(outcome sh -c '
    [ $RANK = 0 ] && echo $$ >"$1/first"
    [ $RANK = 1 ] || exec "$0" signal
    exec 2>/dev/null
    "$0" signal
    status=$?
    while kill -0 "$(cat "$1/first")"; do sleep 0.01; done
    exit $status' $rank "$work")"
expect "a rank that ends well, but early" \
    "$first it left while others needed it; exit status 0"$'\n3' "$(outcome $rank finish)"
expect mismatch $'gradwire: rank N failed first: it found that the ranks disagree; exit status 3\n3' \
    "$(outcome $rank mismatch | sed 's/rank [0-2]/rank N/')"
expect "a failure that all recovered from" $'gradwire: rank 0 failed first: exit status 9\n9' \
    "$(outcome $rank recover)"

head -c 72 /dev/zero | tee "$work/before" >"$work/other"
outcome env GRADWIRE_CAUSES="$work/other" $rank abort >/dev/null
expect "a file that is not the launcher's is left alone" '' "$(cmp "$work/before" "$work/other" 2>&1)"

wait
stalled="$first it stalled until rank 0 gave up waiting;"
expect stall "$stalled ended by the launcher"$'\n3' "$(<"$work/stall")"
expect "a chain of waits" "$stalled ended by the launcher"$'\n3' "$(<"$work/chain")"
expect "a stall that ends too late" "$stalled exit status 7"$'\n7' "$(<"$work/wake")"
expect "a cause that never exits" \
    "$first it gave up while others needed it; ended by the launcher"$'\n3' "$(<"$work/linger")"
finish
