# Built on demand by tests/bench/run.
EXTRA_PROGRAMS += tests/bench/all_reduce
tests_bench_all_reduce_SOURCES = tests/bench/native/all_reduce.c \
    tests/bench/native/reducer.h tests/bench/native/reducer_gradwire.c
tests_bench_all_reduce_LDADD = libgradwire.la
CLEANFILES += tests/bench/all_reduce
EXTRA_DIST += tests/bench/run tests/bench/driver.py tests/bench/harness.py \
    tests/bench/benchmarks tests/bench/peers tests/bench/native/reducer_mpi.c
