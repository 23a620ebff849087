#!/bin/sh
# Open MPI's mpirun starts ranks on three hosts, in blocks and then in turn, as the manual shows.
set -eu
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export GRADWIRE_RENDEZVOUS=host0:29400 GRADWIRE_SECRET="known to the test's ranks"
# UCX prints its warnings among the results. Those about our settings or our leftovers count.
export GRADWIRE_TIMEOUT=40 UCX_LOG_LEVEL=warn
unset RANK WORLD_SIZE UCX_NET_DEVICES GRADWIRE_TRANSPORT
remote=$(realpath "$(dirname "$0")/remote")

for unit in slot node; do
    got=$(tests/hosts/on_hosts 3 mpirun --mca plm_rsh_agent "$remote" \
        --mca plm_rsh_no_tree_spawn 1 --bind-to none --map-by $unit -H host0:2,host1:1,host2:2 \
        -x GRADWIRE_RENDEZVOUS -x GRADWIRE_SECRET -x GRADWIRE_TIMEOUT -x UCX_LOG_LEVEL \
        tests/core/launched | grep -E '^[0-9]/|invalid config|not matched' | sort)
    wanted=$(printf '%s/5 shm+ucx 31\n' 0 1 2 3 4)
    [ "$got" = "$wanted" ] || { printf 'got:\n%s\nwanted:\n%s\n' "$got" "$wanted"; exit 1; }
done
