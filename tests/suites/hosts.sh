# shellcheck shell=bash
# Suites of several ranks, spread over hosts. A sample, unless EVERY_SUITE_ON_HOSTS is set.
build_for_tests build/tests
runs=({reducer,pipe}/2 {collective,checkpoint}/3)
[[ -z ${EVERY_SUITE_ON_HOSTS:-} ]] ||
    runs=({checkpoint,collective,core,faults,optimizer,pipe,reducer,table}/{2,3})
for run in "${runs[@]}"; do
    suite=tests/${run%/*}/suite
    quietly make -C build/tests -j"$(nproc)" "$suite"
    echo "$suite on ${run#*/} hosts"
    TEST_HOSTS=${run#*/} CK_INCLUDE_TAGS=hosts "build/tests/$suite"
done
