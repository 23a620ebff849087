# Built on demand by tests/bench/run.
BENCHMARKS = tests/bench/adamw tests/bench/all_reduce tests/bench/sparse_all_reduce
BENCHMARKS += tests/bench/memory tests/bench/round_trip tests/bench/usage
EXTRA_PROGRAMS += $(BENCHMARKS)
CLEANFILES += $(BENCHMARKS)

tests_bench_adamw_SOURCES = tests/bench/native/adamw.c
tests_bench_adamw_LDADD = libgradwire.la -lm
tests_bench_all_reduce_SOURCES = tests/bench/native/all_reduce.c \
    tests/bench/native/reducer_gradwire.c
tests_bench_all_reduce_LDADD = libgradwire.la
tests_bench_memory_SOURCES = tests/bench/native/memory.c
tests_bench_memory_LDADD = libgradwire.la
tests_bench_round_trip_SOURCES = tests/bench/native/round_trip.c tests/bench/native/carrier.h \
    tests/bench/native/carrier_gradwire.c
tests_bench_round_trip_LDADD = libgradwire.la
tests_bench_sparse_all_reduce_SOURCES = tests/bench/native/sparse_all_reduce.c
tests_bench_sparse_all_reduce_LDADD = libgradwire.la
tests_bench_usage_SOURCES = tests/bench/native/usage.c
tests_bench_usage_LDADD = libgradwire.la

EXTRA_DIST += tests/bench/convergence.py tests/bench/plot.py tests/bench/run tests/bench/driver.py tests/bench/harness.py \
    tests/bench/benchmarks tests/bench/gpu tests/bench/peers tests/bench/native/reducer_mpi.c \
    tests/bench/native/must.h tests/bench/native/reducer.h tests/bench/native/support.h \
    tests/bench/native/probe.c tests/bench/native/carrier_mpi.c
