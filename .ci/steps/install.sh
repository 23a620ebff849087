# shellcheck shell=bash
# An installed library serves a program through pkg-config, and exports the header's functions.
build_for_tests build/tests
stage=$PWD/build/stage
rm -rf "$stage"
quietly make -C build/tests install DESTDIR="$stage"
lib=$stage/usr/local/lib
read -ra flags < <(PKG_CONFIG_SYSROOT_DIR=$stage PKG_CONFIG_PATH=$lib/pkgconfig \
    pkg-config --cflags --libs gradwire)
cc examples/c/classifier.c examples/c/corpus.c "${flags[@]}" -lm -o "$stage/classifier"
printf '__label__%s\n' {'a one','b two'}{,,,,} >"$stage/data"
LD_LIBRARY_PATH=$lib "$stage/usr/local/bin/gradwire" run -n 2 "$stage/classifier" "$stage/data"

diff <(cc -E -P api/gradwire.h | grep -oE '\bgw_\w+\(' | tr -d '(' | sort -u) \
    <(nm -D --defined-only "$lib/libgradwire.so" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }' | sort)
if ldd "$lib/libgradwire.so" | grep -E 'libuc[mpst]|c\+\+'; then
    echo "the library must load without UCX or a C++ runtime" >&2
    exit 1
fi
