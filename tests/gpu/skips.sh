#!/bin/sh
# A case that needs more cards than there are counts as skipped, whichever of its processes says so.
set -eu
unset GRADWIRE_CUDA_MODULE CK_RUN_SUITE CK_RUN_CASE CK_EXCLUDE_TAGS
two_cards=the_callers_current_device_is_left_alone
one_card=misused_memory_ends_the_process
two_ranks=a_receiver_that_has_used_no_card_gets_no_guess

# expect CARDS PROGRAM CASES ENDING
expect() {
    status=0
    output=$(TEST_DEVICE_CARDS=$1 CK_INCLUDE_TAGS=$3 "$2") || status=$?
    got="$(echo "$output" | tail -n 1); status $status"
    [ "$got" = "$4" ] || { printf '%s\ngot: %s\nwanted: %s\n' "$output" "$got" "$4"; exit 1; }
}

expect 2 tests/gpu/suite "$two_cards $one_card" 'Passed: 2, Failed: 0, Skipped: 0; status 0'
expect 1 tests/gpu/suite "$two_cards $one_card" 'Passed: 1, Failed: 0, Skipped: 1; status 0'
echo "$output" | grep -q "$two_cards.*: skipped: 2 GPUs are needed"
expect 1 tests/gpu/transport/suite $two_ranks 'Passed: 0, Failed: 0, Skipped: 1; status 77'
