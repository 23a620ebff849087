# shellcheck shell=bash
# On the test device and the NCCL double: a steady dense step, replicated and sharded, with clipping
# and a loss scale, waits for no device, makes one call to NCCL for each bucket or gather, allocates
# nothing and starts no thread. First from C, and then from PyTorch.
. scripts/python.sh
build_for_tests build/tests
quietly make -C build/tests -j"$(nproc)" tests/gpu/waits/suite
CK_RUN_SUITE=steady build/tests/tests/gpu/waits/suite
use_python_package build/tests
python -m pytest -q -rfEs -o cache_dir="$PWD/build/pytest" wrappers/python/tests/torch/test_gpu_waits.py
