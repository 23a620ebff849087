ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir) -I$(srcdir)/api $(JANSSON_CFLAGS)
# Contraction would make results depend on the compiler and the instruction set.
AM_CFLAGS = -std=gnu11 -pthread -ffp-contract=off $(WARNING_CFLAGS)
LIBRARY_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
TESTS =
CLEANFILES =
# The tarball holds the whole project, so that the README's commands work in it.
EXTRA_DIST = .ci .clang-format .clang-tidy .gitattributes .gitignore CHANGELOG.md LICENSE api/gradwire.abi \
    api/names autogen.sh docs examples/pytorch mkdocs.yml mypy.ini notices ruff.toml rustfmt.toml scripts \
    tests/.clang-tidy tests/install tests/julia tests/languages/job.sh tests/languages/rank.jl \
    tests/languages/rank.py tests/manual tests/mutations tests/run tests/suites tests/wheel

# Everything below the public API. Tests of internals link it directly.
noinst_LTLIBRARIES = libinternal.la
libinternal_la_SOURCES =
libinternal_la_LIBADD = $(JANSSON_LIBS)
libinternal_la_CFLAGS = $(LIBRARY_CFLAGS)

include api/Makefile.inc
include cli/Makefile.inc
include core/Makefile.inc
include examples/Makefile.inc
include kernels/Makefile.inc
include kernels/cuda/Makefile.inc
include tests/Makefile.inc
include tests/bench/Makefile.inc
include tests/cli/Makefile.inc
include tests/hosts/Makefile.inc
include tests/gpu/Makefile.inc
include tests/gpu/nccl/Makefile.inc
include tests/gpu/transport/Makefile.inc
include tests/gpu/step/Makefile.inc
include tests/gpu/waits/Makefile.inc
include tests/offload/Makefile.inc
include tests/kernels/Makefile.inc
include tests/languages/Makefile.inc
include tests/optimizer/Makefile.inc
include transport/Makefile.inc
include tests/checkpoint/Makefile.inc
include tests/table/Makefile.inc
include tests/rules/Makefile.inc
include tests/pipe/Makefile.inc
include tests/abi/Makefile.inc
include tests/gpu/bundle/Makefile.inc
include wrappers/Makefile.inc
