if HAVE_CHECK
check_PROGRAMS += tests/checkpoint/suite
TESTS += tests/checkpoint/suite

tests_checkpoint_suite_LDADD = $(SUITE_LIBS)
tests_checkpoint_suite_SOURCES = \
    tests/checkpoint/contents.c \
    tests/checkpoint/files.c \
    tests/checkpoint/files.h
endif
