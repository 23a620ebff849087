# shellcheck shell=bash
# Checks the sources that the build compiles, less most tests.
install_packages clang-tidy
build_for_tests build/tests
project_files 'api/*.c' 'cli/*.c' 'core/*.c' 'examples/*.c' 'transport/*.c' \
    kernels/dispatch.c kernels/cpu/scalar.c 'tests/kernels/*.c' 'tests/optimizer/*.c' |
    xargs -0 -P "$(nproc)" -I{} clang-tidy --quiet {} -- \
        -std=gnu11 -D_GNU_SOURCE -include build/tests/config.h -I. -Iapi

# tidy_kernels ISA FLAG...
tidy_kernels() {
    clang-tidy --quiet "kernels/cpu/$1.c" -- -std=gnu11 -I. -Iapi "${@:2}"
}

tidy_kernels neon --target=aarch64-linux-gnu
if [[ $(uname -m) == x86_64 ]]; then
    tidy_kernels avx2 -mavx2 -mfma -mf16c
    tidy_kernels avx512 -mavx512f -mavx512bw
fi
