# shellcheck shell=bash
build_for_tests build/tests
GRADWIRE_BUILD=build/tests examples/quickstart | tee build/tests/quickstart.out
grep -Eq 'kernels: (avx2|avx512|neon), transport: shared memory' build/tests/quickstart.out
tail -n 1 build/tests/quickstart.out | awk '{ exit !(/^held-out accuracy: 0\.[0-9]+$/ && $3 >= 0.74) }'
