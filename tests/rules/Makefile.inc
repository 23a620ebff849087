# 8-bit state and Muon. tests/gpu/step/rules.c runs the same scenarios on GPUs.
EXTRA_DIST += tests/rules/blas_double.c

if HAVE_CHECK
check_LIBRARIES += tests/rules/libscenarios.a
tests_rules_libscenarios_a_SOURCES = \
    tests/rules/checkpoint_scenarios.c \
    tests/rules/course.c \
    tests/rules/course.h \
    tests/rules/forecast.c \
    tests/rules/forecast.h \
    tests/rules/muon_scenarios.c \
    tests/rules/packed_scenarios.c \
    tests/rules/pupil.c \
    tests/rules/pupil.h \
    tests/rules/scenarios.h

CLEANFILES += tests/rules/blas-double.so
tests/rules/blas-double.so: tests/rules/blas_double.c
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CC) $(AM_CFLAGS) -fPIC -shared $< -o $@

check_PROGRAMS += tests/rules/suite
TESTS += tests/rules/suite
tests_rules_suite_CPPFLAGS = $(AM_CPPFLAGS) \
    -DBLAS_DOUBLE_PATH='"$(abs_builddir)/tests/rules/blas-double.so"'
EXTRA_tests_rules_suite_DEPENDENCIES = tests/rules/blas-double.so
tests_rules_suite_LDADD = tests/rules/libscenarios.a tests/optimizer/libtrials.a \
    tests/checkpoint/libshared.a $(SUITE_LIBS)
tests_rules_suite_SOURCES = \
    tests/rules/accuracy.c \
    tests/rules/muon.c \
    tests/rules/packed.c \
    tests/rules/refusals.c
endif
