# shellcheck shell=bash
# All Python but the tests. Each folder gets a run of its own, since scripts share module names.
. scripts/python.sh
use_python_environment
python -c 'import hatchling' 2>/dev/null || quietly python -m pip install 'hatchling>=1.27,<2'
for folder in wrappers tests/bench examples; do
    project_files "$folder/*.py" ':!wrappers/python/tests' | xargs -0 -r mypy
done
