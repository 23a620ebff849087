# shellcheck shell=bash
# The kernel checks on NEON and on an x86 CPU without AVX, under qemu: all must give this host's bits.
# On that CPU the library, as built, must also choose its kernels, say so, and step.
build_for_tests build/tests
quietly make -C build/tests -j"$(nproc)" tests/kernels/digest tests/optimizer/suite
aarch64-linux-gnu-gcc -std=gnu11 -O2 -ffp-contract=off -D_GNU_SOURCE -I. -Iapi -static \
    kernels/{dispatch,exact}.c kernels/cpu/{scalar,neon}.c core/base/{caches,dtype,error,settings,text}.c \
    tests/kernels/{checks,digest}.c -lm -o build/tests/digest-aarch64
unset GRADWIRE_ISA
native=$(build/tests/tests/kernels/digest)
echo "this host: $native"

# expect ISA COMMAND...
expect() {
    local got
    got=$("${@:2}")
    echo "$2: $got"
    [[ $got == "$1 ${native#* }" ]]
}

expect neon qemu-aarch64 build/tests/digest-aarch64
if [[ $(uname -m) == x86_64 ]]; then
    expect scalar qemu-x86_64 -cpu Nehalem build/tests/tests/kernels/digest
    on_old_cpu() { build/tests/libtool --mode=execute qemu-x86_64 -cpu Nehalem "$@"; }
    on_old_cpu build/tests/gradwire info | grep -x 'kernels  scalar'
    CK_RUN_SUITE=steps on_old_cpu build/tests/tests/optimizer/suite
fi
[[ $native == avx512* ]] || echo "AVX-512 was not checked: this host lacks it, and so does qemu"
