#!/bin/bash
# Tests gradwire trace on files with known times, and on a real one. Run it in the build folder.
set -u
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"
build=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

trace() { "$build/gradwire" trace "$@"; }
refusal() { trace "$@" 2>&1; echo $?; }
# Events of PROCESS. Times are in seconds.
rank() { echo '{"ph":"M","name":"process_sort_index","pid":'"$1"',"args":{"sort_index":'"$2}}"; }
span() { echo '{"ph":"X","pid":'"$1"',"name":"'"$2"'","ts":'"$3"'e6,"dur":'"$4"'e6,"args":{'"${5-}}}"; }
stall() { echo '{"ph":"i","pid":'"$1"',"name":"stall","ts":'"$2"'e6,"args":{'"$3}}"; }
array() { echo "[$(paste -sd,)]"; }

# Rank 0 has a step around a collective, a bucket beside that, a message, and a stall that ends.
{
    rank 7 0
    span 7 'all_reduce (sum) of 8 float32' 11 4 '"waited":3,"waited_for":2'
    span 7 step 10 8 '"outcome":"skipped"'
    span 7 'all_reduce (sum) of 9 float32' 12 4 '"waited":1,"waited_for":1'
    rank 8 0
    rank 8 2
    span 8 barrier 5 1
    span 8 barrier 95 0.5
    span 7 'send on \"a of 1\u001b\"' 20 0.25
    stall 7 60 '"call":"barrier","waited":30,"waited_for":2,"last":"step"'
    span 7 barrier 30 41 '"waited":40,"waited_for":2,"outcome":"it broke"'
    echo '{"ph":"C","pid":7,"name":"of a later release"}'
} | array >first
# Rank 1, on another host, is killed in a wait.
{
    rank 7 1
    span 7 barrier 100 1
    stall 7 140 '"call":"broadcast","waited":30,"waited_for":2,"last":"barrier"'
} | array >second

expect summary "$(
    cat <<'TEXT'
Seconds from each rank's first call to its last. "outside" is the program's own.
rank       total     outside     waiting collectives    messages       steps  waited most for
   0      61.000      11.750      43.000       3.000       0.250       3.000  rank 2
   1      40.000       9.000      30.000       1.000       0.000       0.000  rank 2
   2      90.500      89.000       0.000       1.500       0.000       0.000

Who was waited for, summed over the ranks that waited
    seconds     times
     73.000         3  rank 2
      1.000         1  rank 1

Calls, with their waits, summed over all ranks
    seconds     times
     43.500         4  barrier
     30.000         1  broadcast
      8.000         2  all_reduce (sum)
      8.000         1  step
      0.250         1  send on "a of 1\x1b"

stall: rank 0 had waited 30 s in barrier for rank 2, which last began step
error on rank 0: it broke
stall: rank 1 had waited 30 s in broadcast for rank 2, which last began barrier
TEXT
)" "$(trace first second)"
expect JSON '[[0,1,2],43.0,{"rank":2,"count":3,"seconds":73.0},"send on \"a of 1\u001b\"",'\
'[{"call":"broadcast","waited":30.0,"waited_for":2,"last":"barrier"}],["it broke",null,null]]' \
    "$(trace --json first second | json '[
        [each["rank"] for each in it["ranks"]], it["ranks"][0]["seconds"]["waiting"],
        it["waited_for"][0], it["calls"][-1]["name"], it["ranks"][1]["stalls"],
        [each["error"] for each in it["ranks"]]]')"

{
    rank 7 0
    stall 7 40 '"call":"recv","waited":30,"waited_for":1,"last":"barrier"'
    span 7 'receive on a' 10 35
} | array >late
expect "a late message counts once" '[{"name":"receive on a","count":1,"seconds":35.0}]' \
    "$(trace --json late | json 'it["calls"]')"

# refused TEXT REASON
refused() {
    printf %s "$1" >bad
    expect "$1" "gradwire: bad: $2"$'\n1' "$(refusal first bad)"
}
start="[$(rank 1 0)"
refused '' 'the file is empty'
refused '[ ]' 'the trace has no events'
refused 'a log' "this is no trace of Gradwire's, which starts with '['"
for end in '' ',' ',{"ph":"X","na' ',{"ts":1'; do
    refused "$start$end" 'the trace is cut off after 1 whole events'
done
refused "$start,{]]" "the trace is damaged after 1 whole events: string or '}' expected near ']'"
refused "$start {}]" "the trace is damaged after 1 whole events: ',' or ']' expected"
refused "$start][]" "the trace is damaged after 1 whole events: more follows the closing ']'"
refused "$start,[]]" 'event 2 lacks "ph", "name" or "pid"'
refused "$start,$(span 2 a 1 1)]" 'event 2 is of a process that has given no rank'
refused "$start,$(span 1 a 1 -1)]" 'event 2 has no duration, or a wrong one, in "dur"'
refused "$start,$(span 1 a 1 1 '"waited":"long"')]" 'event 2 has no seconds in "waited"'
refused "$start,$(span 1 a 1 1 '"waited":1,"waited_for":-1')]" 'event 2 has no rank in "waited_for"'
expect "no such file" $'gradwire: absent: No such file or directory\n1' "$(refusal absent)"
expect "a folder" $'gradwire: .: Is a directory\n1' "$(refusal .)"
expect "no file" $'gradwire: trace needs a file\n2' "$(refusal | sed -n '1p;$p')"

GRADWIRE_TRACE=real "$build/gradwire" run -n 3 "$build/tests/cli/rank" succeed
expect "a real run" '[[0,[1],true,null],[1,[1],true,null],[2,[1],true,null]]' "$(trace --json real | json '[
    [each["rank"], [call["count"] for call in each["calls"] if call["name"] == "all_reduce (sum)"],
     abs(sum(each["seconds"].values()) - 2 * each["seconds"]["total"]) < 1e-6, each["error"]]
    for each in it["ranks"]]')"

# Rank 1 never reaches the barrier. The trace is read while the others still wait.
GRADWIRE_STALL_NOTICE=0.5 GRADWIRE_TRACE=stuck "$build/gradwire" run -n 3 "$build/tests/cli/rank" hang 2>said &
job=$!
# shellcheck disable=SC2317 # called through eventually
is_reported() {
    grep -q 'has waited' said && trace --json stuck >live 2>/dev/null &&
        [[ $(json '[len(each["stalls"]) for each in it["ranks"] if each["calls"]]' <live) == '[1,0,1]' ]]
}
eventually is_reported
expect "both waiters of a stuck job have a stall" 0 $?
expect "whom they wait for, and where" '[[1,"barrier",true,true],[1,"barrier",true,true]]' "$(json '[
    [stall["waited_for"], stall["call"], each["seconds"]["waiting"] > stall["waited"] - 1e-5 > 0.4,
     {"name": "barrier", "count": 1, "seconds": stall["waited"]} in each["calls"]]
    for each in it["ranks"] for stall in each["stalls"]]' <live)"
kill -s TERM $job
wait $job
words='in barrier for rank 1, which last began all_reduce'
expect "the notice and the trace agree" '1 2' \
    "$(grep -c "has waited .* $words" said) $(trace stuck | grep -c "^stall: rank [02] .* $words")"
finish
