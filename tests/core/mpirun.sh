#!/bin/sh
# Ranks that Open MPI's mpirun starts find each other with no set-up.
set -eu
mpirun --version 2>/dev/null | grep -q 'Open MPI' || exit 77

export UCX_NET_DEVICES=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_plm=isolated
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
unset RANK WORLD_SIZE

transports=shm
if grep -q 'define GW_HAVE_UCX' config.h; then transports="shm ucx"; fi
for transport in $transports; do
    got=$(GRADWIRE_TRANSPORT=$transport GRADWIRE_TIMEOUT=40 \
        mpirun --oversubscribe -n 3 tests/core/launched | sort)
    wanted=$(printf "%s/3 $transport 7\n" 0 1 2)
    [ "$got" = "$wanted" ] || { printf 'got:\n%s\nwanted:\n%s\n' "$got" "$wanted"; exit 1; }
done
