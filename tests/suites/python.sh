# shellcheck shell=bash
# PYTEST_ADDOPTS narrows the run: PYTEST_ADDOPTS='-k reducer' tests/run python
. scripts/python.sh
build_for_tests build/tests
quietly make -C build/tests -j"$(nproc)" tests/gpu/test-device.so
use_python_package build/tests
python -m pytest -q -rfEs -o cache_dir="$PWD/build/pytest" wrappers/python/tests
