# shellcheck shell=bash
install_packages shellcheck
project_files '*.sh' .ci/run tests/run tests/mutations examples/quickstart tests/gpu/bundle/pack |
    xargs -0 shellcheck -x
