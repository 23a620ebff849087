# shellcheck shell=bash
# Ranks in different languages train one model, and load each other's checkpoints.
. scripts/julia.sh
. scripts/python.sh
. scripts/rust.sh
. tests/languages/job.sh
build_for_tests build/tests
use_python_package build/tests
use_julia_package build/tests
use_rust build/tests
in_workspace build -q -p gradwire-rank
check_job c python rust julia
