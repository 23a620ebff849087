if HAVE_CHECK
check_LIBRARIES += tests/optimizer/libtrials.a
tests_optimizer_libtrials_a_SOURCES = \
    tests/optimizer/formulas.c \
    tests/optimizer/formulas.h \
    tests/optimizer/runs.c \
    tests/optimizer/trainer.c \
    tests/optimizer/trainer.h \
    tests/optimizer/trials.c \
    tests/optimizer/trials.h

check_PROGRAMS += tests/optimizer/suite
TESTS += tests/optimizer/suite
tests_optimizer_suite_LDADD = tests/optimizer/libtrials.a $(SUITE_LIBS)
tests_optimizer_suite_SOURCES = \
    tests/optimizer/precision.c \
    tests/optimizer/replicas.c \
    tests/optimizer/property.c \
    tests/optimizer/refusals.c \
    tests/optimizer/sharding.c \
    tests/optimizer/steps.c
endif
