# shellcheck shell=bash
build_for_tests build/tests
check_in build/tests
