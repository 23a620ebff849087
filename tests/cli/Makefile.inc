CLI_TESTS = tests/cli/arguments.sh tests/cli/bench.sh tests/cli/checkpoint.sh \
    tests/cli/launcher.sh tests/cli/signals.sh
TESTS += $(CLI_TESTS)
EXTRA_DIST += $(CLI_TESTS) tests/cli/expect.sh
