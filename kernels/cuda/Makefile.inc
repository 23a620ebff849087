# The CUDA module. The test device of tests/gpu compiles the same sources for the host.
CUDA_FILES = \
    kernels/cuda/bags.cu \
    kernels/cuda/blas.cu \
    kernels/cuda/convert.cu \
    kernels/cuda/fingerprint.cu \
    kernels/cuda/gather.cu \
    kernels/cuda/launches.cu \
    kernels/cuda/measure.cu \
    kernels/cuda/memory.cu \
    kernels/cuda/merge.cu \
    kernels/cuda/module.cu \
    kernels/cuda/normalize.cu \
    kernels/cuda/packed.cu \
    kernels/cuda/rearrange.cu \
    kernels/cuda/reduce.cu \
    kernels/cuda/step.cu \
    kernels/cuda/update.cu
EXTRA_DIST += $(CUDA_FILES) kernels/cuda/elements.h kernels/cuda/module.h kernels/cuda/module.map \
    kernels/cuda/step.h
CUDA_INCLUDES = -std=c++17 -include config.h -I. -I$(srcdir) -I$(srcdir)/api

if HAVE_CUDA
CUDA_OBJS = $(CUDA_FILES:.cu=.cuda.o)
CLEANFILES += $(CUDA_OBJS) $(CUDA_OBJS:.o=.d) .libs/gradwire-cuda.so
-include $(CUDA_OBJS:.o=.d)

# It lies beside the library, in the build tree too.
cudaexecdir = $(libdir)
cudaexec_DATA = .libs/gradwire-cuda.so

# Without --fmad=false the results would differ from the CPU's.
%.cuda.o: %.cu
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) $(CUDA_INCLUDES) $(CUDA_TARGETS) -O3 --fmad=false \
	    $(WARNING_NVCCFLAGS) -Xcompiler -fPIC,-fvisibility=hidden,-ffp-contract=off $(NVCCFLAGS) \
	    -MMD -MP -MF $(@:.o=.d) -c $< -o $@

.libs/gradwire-cuda.so: $(CUDA_OBJS) kernels/cuda/module.map
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) $(CUDA_TARGETS) -shared -cudart static \
	    -Xcompiler -static-libstdc++,-static-libgcc -Xlinker -z,defs,-z,nodelete \
	    -Xlinker --version-script=$(srcdir)/kernels/cuda/module.map $(CUDA_OBJS) -o $@
endif
