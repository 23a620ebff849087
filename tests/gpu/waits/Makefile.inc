# What the host waits for on a GPU, and in which order it launches.
if HAVE_CHECK
GPU_SUITES += tests/gpu/waits/suite
tests_gpu_waits_suite_LDADD = tests/optimizer/libtrials.a $(GPU_LIBS)
tests_gpu_waits_suite_SOURCES = \
    tests/gpu/transport/ways.c \
    tests/gpu/waits/devices.c \
    tests/gpu/waits/messages.c \
    tests/gpu/waits/plans.c \
    tests/gpu/waits/requests.c \
    tests/gpu/waits/sharding.c \
    tests/gpu/waits/steady.c \
    tests/gpu/waits/strictness.c \
    tests/gpu/waits/support.c \
    tests/gpu/waits/support.h \
    tests/offload/support.c \
    tests/pipe/support.c
endif
