# shellcheck shell=bash
# The Python environment of the tests. Source it after common.sh.

# make_python_environment FOLDER
make_python_environment() {
    echo "Installing in $1: PyTorch"
    rm -rf "$1"
    if command -v micromamba >/dev/null; then
        # PyPI's torch brings gigabytes of CUDA libraries; conda-forge has a CPU build.
        quietly micromamba create -y -p "$1" -c conda-forge python=3.12 pytorch-cpu numpy pip
    else
        install_packages python3-venv python3-dev
        python3 -m venv "$1"
        quietly "$1/bin/python" -m pip install torch
    fi
    touch "$1/ready"
}

# use_python_environment: makes it if it is missing, and puts it first on PATH.
use_python_environment() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire/python
    local packages=(pytest numpy cffi safetensors mypy transformers peft trl accelerate lightning hjson
        cloudpickle ipykernel jax)
    mkdir -p "${folder%/*}"
    (
        flock 9
        [[ -f $folder/ready ]] || make_python_environment "$folder"
        [[ -f $folder/packages && $(<"$folder/packages") == "${packages[*]}" ]] && exit
        echo "Installing with pip, in $folder: ${packages[*]}"
        quietly "$folder/bin/python" -m pip install "${packages[@]}"
        echo "${packages[*]}" >"$folder/packages"
    ) 9>"$folder.lock"
    export PATH=$folder/bin:$PATH
}

# python_include: the folder of Python.h.
python_include() {
    python -c 'import sysconfig; print(sysconfig.get_path("include"))'
}

# use_python_package FOLDER: the checkout's package, with the library and command built in FOLDER.
use_python_package() {
    use_python_environment
    PYTHON_INCLUDE=$(python_include) quietly make -C "$1" .libs/gradwire-torch.so
    # Or under PYTHONDONTWRITEBYTECODE each of the tests' many ranks would compile it.
    python -m compileall -q wrappers/python/gradwire
    export GRADWIRE_LIBRARY=$PWD/$1/.libs/libgradwire.so
    export PYTHONPATH=$PWD/wrappers/python PATH=$PWD/$1:$PATH
}
