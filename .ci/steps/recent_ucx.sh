# shellcheck shell=bash
# The library, built against Debian's UCX, also works with conda-forge's much newer one.
build_for_tests build/tests
ucx=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire/ucx
if [[ ! -f $ucx/lib/libucp.so.0 ]]; then
    echo "Installing with micromamba, in $ucx: ucx"
    quietly micromamba create -y -p "$ucx" -c conda-forge 'ucx>=1.22'
fi
quietly make -C build/tests -j"$(nproc)" tests/{collective,faults,hosts}/suite
export LD_LIBRARY_PATH=$ucx/lib
build/tests/gradwire info | grep -E 'ucx.* 1\.(2[2-9]|[3-9][0-9])'
build/tests/tests/collective/suite
build/tests/tests/faults/suite
CK_RUN_SUITE=placement build/tests/tests/hosts/suite
CK_INCLUDE_TAGS=any_placement_gives_the_references_bits build/tests/tests/hosts/suite
