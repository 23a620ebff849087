if HAVE_CHECK
if HAVE_FFI
check_PROGRAMS += tests/abi/suite
TESTS += tests/abi/suite
tests_abi_suite_CFLAGS = $(SUITE_CFLAGS) $(FFI_CFLAGS)
tests_abi_suite_LDADD = $(CHECK_LIBS) $(FFI_LIBS)
EXTRA_tests_abi_suite_DEPENDENCIES = libgradwire.la
tests_abi_suite_SOURCES = \
    tests/abi/call.c \
    tests/abi/call.h \
    tests/abi/fixtures.c \
    tests/abi/fixtures.h \
    tests/abi/library.c \
    tests/abi/library.h \
    tests/abi/signatures.c \
    tests/abi/signatures.h \
    tests/abi/suite.c
endif
endif
