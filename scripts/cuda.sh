# shellcheck shell=bash
# CUDA's compiler, for the checks that build the real module. Source it after common.sh.

# use_nvcc: installs one if the machine has none, and exports NVCC.
use_nvcc() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire/cuda
    install_packages g++
    if ! NVCC=$(PATH=$PATH:/usr/local/cuda/bin:$folder/bin command -v nvcc); then
        if ! command -v micromamba >/dev/null; then
            echo "Put nvcc on PATH, or micromamba to install conda-forge's." >&2
            return 1
        fi
        echo "Installing with micromamba, in $folder: cuda-nvcc-impl"
        quietly micromamba create -y -p "$folder" -c conda-forge cuda-nvcc-impl cuda-version=13.0
        NVCC=$folder/bin/nvcc
    fi
    export NVCC
}
