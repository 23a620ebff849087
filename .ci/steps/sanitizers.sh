# shellcheck shell=bash
build_for_tests build/sanitizers \
    'CFLAGS=-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer'
# shellcheck disable=SC2016 # make expands it
tests=$(make -s -C build/sanitizers --eval 'list-tests: ; @echo $(TESTS)' list-tests)
# These two spend their time in the simulated GPU.
[[ -n ${SLOW_TESTS:-} ]] || tests=$(sed -E 's,tests/gpu/(step|waits)/suite,,g' <<<"$tests")
CK_TIMEOUT_MULTIPLIER=4 check_in build/sanitizers TESTS="$tests"
