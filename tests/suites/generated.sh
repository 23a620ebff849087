# shellcheck shell=bash
# The committed bindings of every language are what the header gives today.
command -v python3 >/dev/null || install_packages python3
python3 wrappers/generator/generate.py --check
