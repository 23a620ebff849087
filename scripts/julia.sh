# shellcheck shell=bash
# The Julia of the tests. Source it after common.sh.

julia_is_recent() {
    local version
    version=$(julia --version 2>/dev/null) &&
        printf '%s\n' 1.12 "${version##* }" | sort -C -V
}

# use_julia: leaves Julia 1.12 or later on PATH, installing conda-forge's if there is none.
use_julia() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire
    # A depot of its own keeps the user's packages and start-up file out of the tests.
    export JULIA_DEPOT_PATH=$cache/julia-depot:
    julia_is_recent && return
    if ! command -v micromamba >/dev/null; then
        echo "Put Julia 1.12 or later on PATH, or micromamba to install conda-forge's." >&2
        return 1
    fi
    mkdir -p "$cache"
    (
        flock 9
        [[ -x $cache/julia/alone/julia ]] && exit
        echo "Installing in $cache/julia: Julia"
        rm -rf "$cache/julia"
        quietly micromamba create -y -p "$cache/julia" -c conda-forge 'julia>=1.12' || exit
        # The environment's bin would also hide the system's git and curl.
        mkdir "$cache/julia/alone"
        ln -s ../bin/julia "$cache/julia/alone/julia"
    ) 9>"$cache/julia.lock"
    export PATH=$cache/julia/alone:$PATH
}

# use_julia_package FOLDER: the checkout's package, with the library and command built in FOLDER.
use_julia_package() {
    use_julia
    export GRADWIRE_LIBRARY=$PWD/$1/.libs/libgradwire.so PATH=$PWD/$1:$PATH
    export JULIA_LOAD_PATH=$PWD/wrappers/julia:@stdlib
    # Once, before several ranks all ask for it.
    quietly julia -e 'import Gradwire'
}
