# Suites that use a GPU, and the test device that stands in for one. See README.md.
TEST_DEVICE_FILES = \
    tests/gpu/device/accesses.cpp \
    tests/gpu/device/cards.cpp \
    tests/gpu/device/controls.cpp \
    tests/gpu/device/cublas.cpp \
    tests/gpu/device/grid.cpp \
    tests/gpu/device/memory.cpp \
    tests/gpu/device/streams.cpp
EXTRA_DIST += $(TEST_DEVICE_FILES) tests/gpu/device/include tests/gpu/device/simulator.h \
    tests/gpu/README.md tests/gpu/skips.sh

if HAVE_CHECK
TEST_DEVICE_OBJS = $(CUDA_FILES:.cu=.host.o) $(TEST_DEVICE_FILES:.cpp=.host.o)
CLEANFILES += $(TEST_DEVICE_OBJS) $(TEST_DEVICE_OBJS:.o=.d) tests/gpu/test-device.so
-include $(TEST_DEVICE_OBJS:.o=.d)

# A misaligned access traps, as it does on a GPU.
TEST_DEVICE_COMPILE = $(MKDIR_P) $(@D) && $(CXX) $(CUDA_INCLUDES) \
    -I$(srcdir)/tests/gpu/device/include -O1 -g1 -fPIC -fvisibility=hidden -ffp-contract=off \
    -fno-strict-aliasing -fcf-protection=none -fsanitize=alignment \
    -fsanitize-undefined-trap-on-error $(WARNING_CXXFLAGS) -MMD -MP -MF $(@:.o=.d) -c -o $@

%.host.o: %.cu
	$(AM_V_GEN)$(TEST_DEVICE_COMPILE) -fsanitize=kernel-address --param=asan-stack=0 \
	    --param=asan-globals=0 --param=asan-instrumentation-with-call-threshold=0 -x c++ $<
%.host.o: %.cpp
	$(AM_V_GEN)$(TEST_DEVICE_COMPILE) $<
# It brings the NCCL double along, so that the real NCCL never meets a simulated card.
tests/gpu/test-device.so: $(TEST_DEVICE_OBJS) tests/gpu/nccl/libnccl.so.2
	$(AM_V_GEN)$(CXX) -shared -pthread -Wl,-z,defs,-z,nodelete $(TEST_DEVICE_OBJS) -o $@ \
	    -Wl,--no-as-needed,-rpath,'$$ORIGIN/nccl' tests/gpu/nccl/libnccl.so.2

check_LIBRARIES += tests/gpu/libgpu.a
tests_gpu_libgpu_a_SOURCES = tests/gpu/device/controls.h tests/gpu/gpu.c tests/gpu/gpu.h
tests_gpu_libgpu_a_CFLAGS = $(SUITE_CFLAGS) \
    -DTEST_DEVICE_PATH='"$(abs_builddir)/tests/gpu/test-device.so"'
EXTRA_tests_gpu_libgpu_a_DEPENDENCIES = tests/gpu/test-device.so
GPU_LIBS = tests/gpu/libgpu.a $(SUITE_LIBS)

# The bundle runs each of these on a real GPU.
GPU_SUITES = tests/gpu/suite
check_PROGRAMS += $(GPU_SUITES)
TESTS += $(GPU_SUITES) tests/gpu/skips.sh

tests_gpu_suite_LDADD = $(GPU_LIBS) libinternal.la
tests_gpu_suite_SOURCES = \
    tests/gpu/failures.c \
    tests/gpu/kernels.c \
    tests/gpu/merge.c \
    tests/gpu/stand_in.c \
    tests/gpu/tensors.c
endif
