TESTS += tests/cli/launcher.sh
EXTRA_DIST += tests/cli/launcher.sh
