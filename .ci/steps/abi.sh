# shellcheck shell=bash
# Programs built against the baseline's release still work. UPDATE_BASELINE=1 takes additions in.
install_packages abigail-tools
build_for_tests build/tests
work=build/tests/abi-check
mkdir -p $work/include
cp api/gradwire.h $work/include/
abidw --headers-dir $work/include --drop-private-types --exported-interfaces-only \
    --no-corpus-path --no-comp-dir-path --short-locs --no-show-locs --no-elf-needed \
    --no-architecture --type-id-style hash build/tests/.libs/libgradwire.so >$work/now.abi
export LC_ALL=C
python3 -B wrappers/generator/facts.py | sort >$work/facts

# No update gets past this, so a new baseline can only add to the old.
if comm -23 api/names/c.txt $work/facts | grep .; then
    echo "programs rely on the lines above, which the header no longer says" >&2
    exit 1
fi
if [[ -n ${UPDATE_BASELINE:-} ]]; then
    cp $work/now.abi api/gradwire.abi
    cp $work/facts api/names/c.txt
fi
diff api/names/c.txt $work/facts
abidiff api/gradwire.abi $work/now.abi

sed "0,/layout-offset-in-bits='96'/s//layout-offset-in-bits='128'/" $work/now.abi >$work/moved.abi
if abidiff api/gradwire.abi $work/moved.abi >/dev/null; then
    echo "abidiff does not see a field of a public struct that has moved" >&2
    exit 1
fi
