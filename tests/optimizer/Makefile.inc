if HAVE_CHECK
check_PROGRAMS += tests/optimizer/suite
TESTS += tests/optimizer/suite
tests_optimizer_suite_LDADD = $(SUITE_LIBS)
tests_optimizer_suite_SOURCES = \
    tests/optimizer/formulas.c \
    tests/optimizer/formulas.h \
    tests/optimizer/precision.c \
    tests/optimizer/property.c \
    tests/optimizer/refusals.c \
    tests/optimizer/sharding.c \
    tests/optimizer/steps.c \
    tests/optimizer/trainer.c \
    tests/optimizer/trainer.h
endif
