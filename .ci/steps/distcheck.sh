# shellcheck shell=bash
# The tarball builds, without UCX too. The suites have run already, so only the launcher's does.
build_for_tests build/tests
quietly make -C build/tests -j"$(nproc)" distcheck TESTS=tests/cli/launcher.sh \
    DISTCHECK_CONFIGURE_FLAGS='--with-ucx=no --with-cuda=no --enable-werror CFLAGS=-O0'
if project_files | tr '\0' '\n' | grep -vxFf <(tar -tzf build/tests/gradwire-[0-9]*.tar.gz | cut -d/ -f2-); then
    echo "the tarball lacks the files above" >&2
    exit 1
fi
