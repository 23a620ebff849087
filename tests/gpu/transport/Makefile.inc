if HAVE_CHECK
GPU_SUITES += tests/gpu/transport/suite
tests_gpu_transport_suite_LDADD = $(GPU_LIBS)
tests_gpu_transport_suite_SOURCES = \
    tests/gpu/transport/channels.c \
    tests/gpu/transport/choice.c \
    tests/gpu/transport/dense.c \
    tests/gpu/transport/faults.c \
    tests/gpu/transport/sparse.c \
    tests/gpu/transport/ties.c \
    tests/gpu/transport/training.c \
    tests/gpu/transport/unfinished.c \
    tests/gpu/transport/ways.c \
    tests/gpu/transport/ways.h \
    tests/pipe/support.c
endif
