# shellcheck shell=bash
# Our declarations of NCCL's interface agree with its own header.
install_packages g++
cuda=${CUDA_HOME:-/usr/local/cuda}
if [[ ! -f $cuda/include/nccl.h ]]; then
    cuda=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire/nccl
    [[ -f $cuda/include/nccl.h ]] || quietly micromamba create -y -p "$cuda" -c conda-forge \
        nccl cuda-nvcc-impl cuda-version=13.0
fi
g++ -std=c++17 -fsyntax-only -I. -isystem "$cuda/include" \
    -isystem "$cuda/targets/x86_64-linux/include" tests/gpu/nccl/declarations.cpp
