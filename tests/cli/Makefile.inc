TESTS += tests/cli/bench.sh tests/cli/launcher.sh
EXTRA_DIST += tests/cli/bench.sh tests/cli/expect.sh tests/cli/launcher.sh
