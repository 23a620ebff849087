if HAVE_CHECK
GPU_SUITES += tests/gpu/step/suite
tests_gpu_step_suite_LDADD = tests/rules/libscenarios.a tests/table/libscenarios.a \
    tests/optimizer/libtrials.a \
    tests/checkpoint/libshared.a $(GPU_LIBS)
tests_gpu_step_suite_SOURCES = \
    tests/gpu/step/bits.c \
    tests/gpu/step/checkpoints.c \
    tests/gpu/step/learner.c \
    tests/gpu/step/learner.h \
    tests/gpu/step/order.c \
    tests/gpu/step/ranks.c \
    tests/gpu/step/rules.c \
    tests/gpu/step/sharding.c \
    tests/gpu/step/state.c \
    tests/gpu/step/tables.c \
    tests/gpu/step/trials.c \
    tests/gpu/transport/ways.c
endif
