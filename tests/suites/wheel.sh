# shellcheck shell=bash
# Installs the package as users do: from a git URL, outside the checkout, in new environments.
# The library is compiled once. Every way to install goes through the same hook.
. scripts/cuda.sh
install_build_tools
use_nvcc
install_packages git python3-venv python3-dev libucx-dev patchelf
checks=$PWD/tests/wheel
tools=$PWD/build/wheel-tools
if [[ ! -x $tools/bin/auditwheel ]]; then
    echo "Installing with pip, in build/wheel-tools: hatchling auditwheel"
    python3 -m venv "$tools"
    quietly "$tools/bin/pip" install 'hatchling>=1.27,<2' 'auditwheel>=6,<6.5'
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH LD_LIBRARY_PATH GRADWIRE_LIBRARY
export PIP_DISABLE_PIP_VERSION_CHECK=1

# A repository of the files as they are now, committed or not.
mkdir "$work/repository"
project_files | tar -c --null --ignore-failed-read -T - | tar -x -C "$work/repository"
cd "$work" || exit
git -C repository init -q
git -C repository add -A
git -C repository -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
    commit -q --no-verify -m Snapshot

# install_in FOLDER WHEEL: makes a new environment, which has not even pip.
install_in() {
    python3 -m venv --without-pip "$1"
    quietly "$tools/bin/pip" --python "$1/bin/python" install --no-compile "$2"
}

# inside FOLDER COMMAND...: with nothing on PATH but that environment's programs.
inside() {
    env -i PATH="$work/$1/bin" UCX_NET_DEVICES=lo GRADWIRE_TIMEOUT=60 "${@:2}"
}

# refused SOURCE MESSAGE VARIABLE=VALUE: pip fails to build SOURCE, and says why.
refused() {
    if env "$3" "$tools/bin/pip" wheel --no-deps --no-build-isolation "$1" >refusal 2>&1; then
        echo "pip built $1 with $3" >&2
        return 1
    fi
    grep -F "$2" refusal || { cat refusal >&2 && return 1; }
}

echo "The git URL builds and installs"
# One architecture and no optimizing are quicker, and other steps compile the rest.
GRADWIRE_CONFIGURE_FLAGS='--with-ucx=yes --with-cuda=yes CUDA_ARCHS=sm_80 CFLAGS=-O0' \
    quietly "$tools/bin/pip" wheel --no-deps -w built "git+file://$work/repository"
install_in plain built/gradwire-*-py3-none-linux_*.whl
inside plain python "$checks/installed.py"

echo "The repaired wheel trains with no compiler, UCX or CUDA"
quietly "$tools/bin/auditwheel" repair -w repaired built/*.whl
install_in repaired-environment repaired/gradwire-*-py3-none-manylinux*.whl
inside repaired-environment gradwire run -n 2 python "$checks/train.py" | tee trained
[[ $(grep -c 'trained;' trained) == 2 ]]

echo "It has the notices of what it bundles and compiles in"
dpkg -L libc6-dev linux-libc-dev "libgcc-$(gcc -dumpversion)-dev" |
    inside repaired-environment python "$checks/notices.py"

echo "The ucx extra serves a machine that has no UCX, and gives way to one that has"
# The loader stops at this empty file, and so never finds Debian's.
mkdir no-ucx && touch no-ucx/libucp.so.0
no_ucx=LD_LIBRARY_PATH=$work/no-ucx
inside repaired-environment "$no_ucx" gradwire info | grep -E 'ucx +missing: .*pip: gradwire\[ucx\]'
quietly "$tools/bin/pip" --python repaired-environment/bin/python install --no-compile \
    "$(echo repaired/*.whl)[ucx]"
inside repaired-environment "$no_ucx" gradwire info | grep -E 'ucx +available'
# Not under the package's command, so each rank has to find it.
launch=(repaired-environment/lib/python*/site-packages/gradwire/gradwire run -n 2)
inside repaired-environment "$no_ucx" UCX_TLS=tcp "${launch[@]}" python "$checks/ucx.py" pip
inside repaired-environment UCX_TLS=tcp "${launch[@]}" python "$checks/ucx.py" system

echo "The sdist holds the whole project"
(cd repository && quietly "$tools/bin/hatchling" build -t sdist -d ../sdist)
diff <(git -C repository -c core.quotePath=false ls-files | sort) \
    <(tar -tzf sdist/*.tar.gz | cut -d/ -f2- | grep -vx PKG-INFO | sort)

echo "Missing tools and headers are named"
mkdir some-tools no-headers
for tool in cc autoconf automake pkg-config; do
    ln -s "$(command -v "$tool")" some-tools/
done
refused sdist/*.tar.gz 'without make, libtoolize. On Debian: apt-get install make libtool' \
    PATH="$work/some-tools"
echo '#error as if it were missing' >no-headers/xxhash.h
refused ./repository 'install libxxhash-dev' CPPFLAGS="-I$work/no-headers"
# That ran autoreconf, which must have left the sources alone.
diff <(git -C repository status --short --ignored | grep -v __pycache__) /dev/null
