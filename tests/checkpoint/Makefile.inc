if HAVE_CHECK
check_PROGRAMS += tests/checkpoint/suite tests/checkpoint/faults
TESTS += tests/checkpoint/suite tests/checkpoint/faults

check_LIBRARIES += tests/checkpoint/libshared.a
tests_checkpoint_libshared_a_SOURCES = \
    tests/checkpoint/files.c \
    tests/checkpoint/files.h \
    tests/checkpoint/trainer.c \
    tests/checkpoint/trainer.h

tests_checkpoint_suite_LDADD = tests/rules/libscenarios.a tests/optimizer/libtrials.a \
    tests/checkpoint/libshared.a $(SUITE_LIBS)
tests_checkpoint_suite_SOURCES = \
    tests/checkpoint/changes.c \
    tests/checkpoint/contents.c \
    tests/checkpoint/exports.c \
    tests/checkpoint/plain.c \
    tests/checkpoint/refusals.c \
    tests/checkpoint/resume.c \
    tests/checkpoint/shards.c \
    tests/checkpoint/sharing.c \
    tests/checkpoint/sizes.c

# Linked statically, so that the library's allocations and system calls pass through the test.
tests_checkpoint_faults_LDADD = tests/checkpoint/libshared.a $(tests_faults_allocation_LDADD)
tests_checkpoint_faults_LDFLAGS = $(tests_faults_allocation_LDFLAGS) \
    -Wl,--wrap=openat,--wrap=write,--wrap=fsync,--wrap=renameat,--wrap=unlinkat,--wrap=pread \
    -Wl,--wrap=fstatat,--wrap=closedir,--wrap=readdir
tests_checkpoint_faults_SOURCES = \
    tests/checkpoint/background.c \
    tests/checkpoint/calls.c \
    tests/checkpoint/calls.h \
    tests/checkpoint/commit.c \
    tests/checkpoint/export_memory.c \
    tests/checkpoint/memory.c \
    tests/checkpoint/numbered.c \
    tests/checkpoint/numbered.h \
    tests/checkpoint/progress.c \
    tests/checkpoint/races.c \
    tests/checkpoint/series.c
endif
EXTRA_DIST += tests/checkpoint/fuzz.c
