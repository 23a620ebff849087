if HAVE_CHECK
check_LIBRARIES += tests/table/libscenarios.a
tests_table_libscenarios_a_SOURCES = \
    tests/table/batch.c \
    tests/table/batch.h \
    tests/table/checkpoints.c \
    tests/table/failures.c \
    tests/table/lookups.c \
    tests/table/mirror.c \
    tests/table/mirror.h \
    tests/table/model.c \
    tests/table/model.h \
    tests/table/passes.c \
    tests/table/scenarios.h \
    tests/table/site.c \
    tests/table/site.h \
    tests/table/steps.c \
    tests/table/training.c \
    tests/table/writes.c

check_PROGRAMS += tests/table/suite
TESTS += tests/table/suite
tests_table_suite_LDADD = tests/table/libscenarios.a tests/optimizer/libtrials.a \
    tests/checkpoint/libshared.a $(SUITE_LIBS)
tests_table_suite_SOURCES = \
    tests/table/balance.c \
    tests/table/host.c \
    tests/table/refusals.c \
    tests/table/saved.c \
    tests/table/threads.c
endif
