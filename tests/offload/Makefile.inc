# Parameter lists, the reducer and offloaded steps on a GPU.
if HAVE_CHECK
GPU_SUITES += tests/offload/suite
tests_offload_suite_LDADD = tests/optimizer/libtrials.a $(GPU_LIBS)
tests_offload_suite_SOURCES = \
    tests/checkpoint/files.c \
    tests/offload/parameters.c \
    tests/offload/property.c \
    tests/offload/resources.c \
    tests/offload/sabotage.c \
    tests/offload/steps.c \
    tests/offload/support.c \
    tests/offload/support.h \
    tests/offload/windows.c
endif
