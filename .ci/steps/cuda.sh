# shellcheck shell=bash
# The real CUDA module compiles and links, and the bundle for a GPU machine runs from elsewhere.
. scripts/cuda.sh
. scripts/python.sh
use_nvcc
use_python_environment
configure_in build/cuda --with-cuda=yes --enable-werror
quietly make -C build/cuda -j"$(nproc)" .libs/gradwire-cuda.so
module=$PWD/build/cuda/.libs/gradwire-cuda.so
[[ $(nm -D --defined-only "$module" | cut -d' ' -f3) == gwi_cuda_entry ]]
if ldd "$module" | grep -E 'cuda|c\+\+'; then
    echo "the module must need no CUDA or C++ runtime" >&2
    exit 1
fi

build_for_tests build/tests
quietly make -C build/tests -j"$(nproc)" bundle CUDA_MODULE="$module"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -xzf build/tests/gradwire-gpu-tests.tar.gz -C "$work"
cd "$work" || exit
CUDA_VISIBLE_DEVICES='' gradwire-gpu-tests/run >refusal || true
grep -E "^cuda +missing: NVIDIA's driver" refusal
gradwire-gpu-tests/run --simulated --only 'versions|NCCL|GPT-2|suite gpu|benchmark' | tee results
# The bundle would also pass without these.
grep -q 'with the extension' results
grep -qE 'passed +GPT-2.*sharded' results
