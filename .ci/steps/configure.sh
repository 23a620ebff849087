# shellcheck shell=bash
# Asking for UCX where there is none is an error, and so is an xxHash with other checksums.
configure_in build/absent --with-ucx=no --with-cuda=no
cd build/absent || exit
rm options
if PKG_CONFIG_LIBDIR=$PWD PKG_CONFIG_PATH='' ../../configure --with-ucx=yes >output 2>&1; then
    echo "configure accepted --with-ucx=yes without UCX" >&2
    exit 1
fi
grep 'install libucx-dev' output
mkdir -p old
echo '#define XXH_VERSION_NUMBER 703' >old/xxhash.h
if ../../configure CPPFLAGS=-Iold >output 2>&1; then
    echo "configure accepted xxHash 0.7" >&2
    exit 1
fi
grep 'xxHash 0.8 or later' output
rm Makefile
