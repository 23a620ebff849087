# Suites of the public API, with real rank processes. tests/support/suite.h says how to add a test.
if HAVE_CHECK
SUITE_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
SUITE_LIBS = tests/support/libsupport.a libgradwire.la $(CHECK_LIBS)

check_LIBRARIES = tests/support/libsupport.a
tests_support_libsupport_a_CFLAGS = $(SUITE_CFLAGS)
tests_support_libsupport_a_SOURCES = \
    tests/support/allocations.c \
    tests/support/allocations.h \
    tests/support/cgroup.c \
    tests/support/cgroup.h \
    tests/support/environment.c \
    tests/support/expect.c \
    tests/support/expect.h \
    tests/support/heaps.c \
    tests/support/heaps.h \
    tests/support/job.c \
    tests/support/job.h \
    tests/support/model.c \
    tests/support/model.h \
    tests/support/network.c \
    tests/support/network.h \
    tests/support/reference.c \
    tests/support/reference.h \
    tests/support/sharded.c \
    tests/support/sharded.h \
    tests/support/slow_switch.c \
    tests/support/slow_switch.h \
    tests/support/suite.c \
    tests/support/suite.h \
    tests/support/tensors.c \
    tests/support/tensors.h \
    tests/support/trial.c \
    tests/support/trial.h

API_SUITES = tests/collective/suite tests/core/suite tests/faults/allocation tests/faults/suite \
    tests/reducer/suite
check_PROGRAMS += $(API_SUITES) tests/core/launched
TESTS += $(API_SUITES) tests/core/mpirun.sh

tests_collective_suite_LDADD = $(SUITE_LIBS)
tests_collective_suite_SOURCES = \
    tests/collective/dense.c \
    tests/collective/groups.c \
    tests/collective/requests.c \
    tests/collective/sparse.c \
    tests/collective/sparse_sizes.c

tests_core_suite_LDADD = $(SUITE_LIBS)
tests_core_suite_SOURCES = \
    tests/core/dlpack.c \
    tests/core/environment.c \
    tests/core/joining.c \
    tests/core/lifetime.c \
    tests/core/refusals.c \
    tests/core/settings.c \
    tests/core/shared_memory.c \
    tests/core/signals.c \
    tests/core/tensors.c

tests_core_launched_LDADD = libgradwire.la

tests_faults_suite_LDADD = tests/checkpoint/libshared.a $(SUITE_LIBS) $(JANSSON_LIBS)
tests_faults_suite_SOURCES = \
    tests/faults/connections.c \
    tests/faults/harness.c \
    tests/faults/heartbeat.c \
    tests/faults/interrupt.c \
    tests/faults/liveness.c \
    tests/faults/members.h \
    tests/faults/mismatch.c \
    tests/faults/observing.c \
    tests/faults/recovery.c \
    tests/faults/stalls.c

# tests/suites/faults.sh runs the first two.
check_PROGRAMS += tests/faults/chaos tests/faults/endurance tests/faults/threads
TESTS += tests/faults/threads
check_LIBRARIES += tests/faults/libshared.a
tests_faults_libshared_a_SOURCES = \
    tests/faults/descent.c \
    tests/faults/descent.h \
    tests/faults/workload.c \
    tests/faults/workload.h
tests_faults_chaos_SOURCES = tests/faults/chaos.c tests/faults/chaos.h tests/faults/chaos_rank.c
tests_faults_chaos_LDADD = tests/faults/libshared.a tests/checkpoint/libshared.a $(SUITE_LIBS)
tests_faults_endurance_LDADD = tests/faults/libshared.a $(SUITE_LIBS)
tests_faults_threads_LDADD = tests/faults/libshared.a tests/checkpoint/libshared.a $(SUITE_LIBS)

# Linked statically, so that the library's own allocations pass through the test.
tests_faults_allocation_LDADD = tests/support/libsupport.a libapi.la libinternal.la $(CHECK_LIBS)
tests_faults_allocation_LDFLAGS = -Wl,--wrap=calloc,--wrap=free,--wrap=mmap,--wrap=munmap

tests_reducer_suite_LDADD = $(SUITE_LIBS)
tests_reducer_suite_SOURCES = \
    tests/reducer/buckets.c \
    tests/reducer/full_sharding.c \
    tests/reducer/gathering.c \
    tests/reducer/parameters.c \
    tests/reducer/training.c \
    tests/reducer/windows.c
endif
EXTRA_DIST += tests/core/mpirun.sh
