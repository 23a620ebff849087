if HAVE_CHECK
check_PROGRAMS += tests/kernels/suite tests/kernels/digest
TESTS += tests/kernels/suite
tests_kernels_suite_SOURCES = \
    tests/kernels/caches.c \
    tests/kernels/checks.c \
    tests/kernels/checks.h \
    tests/kernels/nontemporal.c \
    tests/kernels/parallel_for.c \
    tests/kernels/suite.c
tests_kernels_suite_LDADD = tests/support/libsupport.a libapi.la libinternal.la $(CHECK_LIBS)
tests_kernels_digest_SOURCES = tests/kernels/checks.c tests/kernels/digest.c
tests_kernels_digest_LDADD = libinternal.la
endif
