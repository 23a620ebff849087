if HAVE_CHECK
check_PROGRAMS += tests/pipe/suite
TESTS += tests/pipe/suite
tests_pipe_suite_LDADD = $(SUITE_LIBS)
tests_pipe_suite_SOURCES = \
    tests/pipe/channels.c \
    tests/pipe/faults.c \
    tests/pipe/messages.c \
    tests/pipe/support.c \
    tests/pipe/support.h
endif
