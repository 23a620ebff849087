# shellcheck shell=bash
# Checks the sources that the build compiles, less tests and kernels that need flags of their own.
install_packages clang-tidy
build_for_tests build/tests
project_files 'api/*.c' 'cli/*.c' 'core/*.c' 'examples/*.c' 'transport/*.c' |
    xargs -0 -P "$(nproc)" -I{} clang-tidy --quiet {} -- \
        -std=gnu11 -D_GNU_SOURCE -include build/tests/config.h -I. -Iapi
