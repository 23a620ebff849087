# shellcheck shell=bash
. scripts/rust.sh
build_for_tests build/tests
use_rust build/tests
project_files '*.rs' ':!*/generated.rs' | xargs -0 rustfmt --edition 2024 --check
in_workspace clippy -q --workspace --all-targets -- -D warnings
