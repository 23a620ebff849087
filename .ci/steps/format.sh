# shellcheck shell=bash
install_packages clang-format
project_files '*.c' '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
