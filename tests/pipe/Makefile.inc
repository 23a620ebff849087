if HAVE_CHECK
check_PROGRAMS += tests/pipe/internals tests/pipe/suite
TESTS += tests/pipe/internals tests/pipe/suite

tests_pipe_suite_CPPFLAGS = $(AM_CPPFLAGS) -DSOURCE_ROOT='"$(abs_srcdir)"'
tests_pipe_suite_LDADD = $(SUITE_LIBS)
tests_pipe_suite_SOURCES = \
    tests/pipe/channels.c \
    tests/pipe/faults.c \
    tests/pipe/messages.c \
    tests/pipe/schedules.c \
    tests/pipe/simulation.c \
    tests/pipe/simulation.h \
    tests/pipe/stages.c \
    tests/pipe/support.c \
    tests/pipe/support.h \
    tests/pipe/ties.c

tests_pipe_internals_LDADD = $(tests_faults_allocation_LDADD)
tests_pipe_internals_LDFLAGS = $(tests_faults_allocation_LDFLAGS)
tests_pipe_internals_SOURCES = tests/pipe/internals.c tests/pipe/support.c
endif
EXTRA_DIST += tests/pipe/fuzz_header.c
