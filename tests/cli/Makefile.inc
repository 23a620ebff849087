CLI_TESTS = tests/cli/arguments.sh tests/cli/bench.sh tests/cli/blame.sh \
    tests/cli/checkpoint.sh tests/cli/info.sh tests/cli/launcher.sh tests/cli/signals.sh \
    tests/cli/trace.sh
TESTS += $(CLI_TESTS)
EXTRA_DIST += $(CLI_TESTS) tests/cli/expect.sh

check_PROGRAMS += tests/cli/rank
tests_cli_rank_LDADD = libgradwire.la
