# shellcheck shell=bash
if [[ ! -x build/ruff/bin/ruff ]]; then
    install_packages python3-venv
    echo "Installing with pip, in build/ruff: ruff"
    python3 -m venv build/ruff
    build/ruff/bin/pip install -q 'ruff==0.8.*'
fi
project_files '*.py' '*.pyi' tests/gpu/bundle/run | xargs -0 -r build/ruff/bin/ruff check --no-cache
project_files '*.py' '*.pyi' tests/gpu/bundle/run | xargs -0 -r build/ruff/bin/ruff format --no-cache --check --force-exclude
