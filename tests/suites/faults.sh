# shellcheck shell=bash
# Random faults, which mostly sleep, beside the long runs.
build_for_tests build/tests
quietly make -C build/tests -j"$(nproc)" tests/faults/chaos tests/faults/endurance
build/tests/tests/faults/chaos &
chaos=$!
status=0
build/tests/tests/faults/endurance || status=1
wait $chaos && exit $status
