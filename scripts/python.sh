# shellcheck shell=bash
# The Python environment of the tests. Source it after common.sh.

# use_python_environment: makes it if it is missing, and puts it first on PATH.
use_python_environment() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire/python
    local packages=(pytest numpy cffi safetensors mypy)
    mkdir -p "${folder%/*}"
    (
        flock 9
        [[ -f $folder/ready && $(<"$folder/ready") == "${packages[*]}" ]] && exit
        echo "Installing in $folder: PyTorch ${packages[*]}"
        rm -rf "$folder"
        if command -v micromamba >/dev/null; then
            # PyPI's torch brings gigabytes of CUDA libraries; conda-forge has a CPU build.
            quietly micromamba create -y -p "$folder" -c conda-forge python=3.12 pytorch-cpu numpy pip
        else
            install_packages python3-venv
            python3 -m venv "$folder"
            quietly "$folder/bin/python" -m pip install torch
        fi
        quietly "$folder/bin/python" -m pip install "${packages[@]}"
        echo "${packages[*]}" >"$folder/ready"
    ) 9>"$folder.lock"
    export PATH=$folder/bin:$PATH
}

# use_python_package FOLDER: the checkout's package, with the library and command built in FOLDER.
use_python_package() {
    use_python_environment
    export GRADWIRE_LIBRARY=$PWD/$1/.libs/libgradwire.so
    export PYTHONPATH=$PWD/wrappers/python PATH=$PWD/$1:$PATH
}
