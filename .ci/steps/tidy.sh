# shellcheck shell=bash
install_packages clang-tidy libopenmpi-dev python3-dev
build_for_tests build/tests
. tests/manual/extract.sh
extract_manual build/tidy
read -ra python < <(/usr/bin/python3-config --includes | sed "s/-I/-isystem /g")
read -ra mpi < <(mpicc.openmpi --showme:compile)
project_files '*.c' ':!kernels/cpu/avx*.c' ':!kernels/cpu/neon.c' |
    xargs -0 -P "$(nproc)" -I{} clang-tidy --quiet {} -- -std=gnu11 -D_GNU_SOURCE \
        -include build/tests/config.h -I. -Iapi -Ibuild/tidy "${mpi[@]}" "${python[@]}" \
        -DSOURCE_ROOT='""' -DTEST_DEVICE_PATH='""' -DBLAS_DOUBLE_PATH='""'

# tidy_kernels ISA FLAG...
tidy_kernels() {
    clang-tidy --quiet "kernels/cpu/$1.c" -- -std=gnu11 -I. -Iapi "${@:2}"
}

tidy_kernels neon --target=aarch64-linux-gnu
if [[ $(uname -m) == x86_64 ]]; then
    tidy_kernels avx2 -mavx2 -mfma -mf16c
    tidy_kernels avx512 -mavx512f -mavx512bw
fi
