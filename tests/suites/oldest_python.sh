# shellcheck shell=bash
# The package runs on the oldest Python and NumPy that pyproject.toml allows. The extension is the
# one built with a newer Python's headers, as in a wheel.
. scripts/python.sh
build_for_tests build/tests
use_python_package build/tests
python=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
numpy=$(sed -n 's/.*"numpy>=\([0-9.]*\)".*/\1/p' pyproject.toml)
oldest=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire/python-$python-numpy-$numpy
if [[ ! -x $oldest/bin/pytest ]]; then
    echo "Installing with micromamba, in $oldest: Python $python, NumPy $numpy, PyTorch"
    quietly micromamba create -y -p "$oldest" -c conda-forge "python=$python" "numpy=$numpy" \
        pytorch-cpu pytest
fi
quietly "$oldest/bin/python" -X pycache_prefix=build/pycache -m compileall wrappers/python/gradwire examples
"$oldest/bin/python" -m pytest -q -o cache_dir="$PWD/build/pytest" \
    wrappers/python/tests/{test_{lifetimes,tensors,training},torch/test_extension}.py
