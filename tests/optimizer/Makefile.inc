if HAVE_CHECK
check_PROGRAMS += tests/optimizer/suite
TESTS += tests/optimizer/suite
tests_optimizer_suite_SOURCES = tests/optimizer/steps.c
tests_optimizer_suite_LDADD = $(SUITE_LIBS)
endif
