#!/bin/bash
# Tests what gradwire bench prints, but not its times. Run it in the build folder.
set -u
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"
export UCX_NET_DEVICES=lo

# The size and the wrong elements of each row.
rows() { awk '/float/ { printf "%s:%s ", $(NF - 6), $NF }'; }
refusal() { ./gradwire bench "$@" 2>&1 | sed -n 1p; echo "${PIPESTATUS[0]}"; }

for transport in shm ucx; do
    table=$(GRADWIRE_TRANSPORT=$transport ./gradwire bench -n 3 -b 3m -e 3M)
    expect "status over $transport" 0 $?
    expect "every workload over $transport" "$(printf '3145728:0 %.0s' {1..11})" "$(rows <<<"$table")"
    expect "the job" 1 "$(grep -c "ranks 3, hosts 1, transport $transport" <<<"$table")"
done
expect "two ranks by default, and sizes that they divide" "1048584:0 2097160:0 " \
    "$(./gradwire bench -b 1048577 -e 4M -f 2 broadcast | rows)"
expect "a launcher's ranks" 1 \
    "$(./gradwire run -n 3 ./gradwire bench -b 8M -e 8M all_gather | grep -c 'ranks 3')"
expect "a lone rank" "8388608:0 " "$(./gradwire bench -n 1 -b 8M -e 8M step_sharded | rows)"
expect "JSON" '[3,1,"shm",[],["broadcast",3145728,786432,0,true],["broadcast",6291456,1572864,0,true]]' \
    "$(./gradwire bench --json -n 3 -b 3M -e 6M -f 2 broadcast links | json '
        [it["ranks"], it["hosts"], it["transport"], it["links"]] + [
            [row["name"], row["bytes"], row["elements"], row["wrong"],
             abs(row["seconds"] * row["bytes_per_second"] - row["bytes"]) < 1]
            for row in it["results"]]')"
expect "unknown name" $'gradwire: there is no benchmark \'sum\'\n2' "$(refusal sum)"
for size in 0 -1 1Q 1KK K 1025G 99999999999999999999G; do
    expect "-b $size" "gradwire: -b takes 1 to 1099511627776, not '$size'"$'\n2' "$(refusal -b $size)"
done
expect "sizes out of order" $'gradwire: the first size, -b, is larger than the last, -e\n2' \
    "$(refusal -b 2K -e 1K)"
finish
