# The NCCL double, which the test device loads. Like that, it is never installed.
NCCL_DOUBLE_FILES = \
    tests/gpu/nccl/calls.c \
    tests/gpu/nccl/communicator.c \
    tests/gpu/nccl/kernel.c \
    tests/gpu/nccl/launches.c
NCCL_DOUBLE_INCLUDED = tests/gpu/nccl/controls.h tests/gpu/nccl/double.h
EXTRA_DIST += $(NCCL_DOUBLE_FILES) $(NCCL_DOUBLE_INCLUDED) tests/gpu/nccl/declarations.cpp
CLEANFILES += tests/gpu/nccl/libnccl.so.2

tests/gpu/nccl/libnccl.so.2: $(NCCL_DOUBLE_FILES) $(NCCL_DOUBLE_INCLUDED) kernels/device.h \
    transport/nccl/abi.h tests/gpu/device/controls.h tests/support/reference.c
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CC) -I. $(AM_CPPFLAGS) $(AM_CFLAGS) -O1 -g -fPIC -shared \
	    -fvisibility=hidden -Wl,-soname,libnccl.so.2,-z,defs,-z,nodelete $(filter %.c,$^) -o $@ \
	    $(LIBS)
