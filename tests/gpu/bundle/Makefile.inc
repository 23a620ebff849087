EXTRA_DIST += tests/gpu/bundle/pack tests/gpu/bundle/run tests/gpu/bundle/shared_card.py \
    tests/gpu/bundle/through_nccl.py tests/gpu/bundle/train_gpt2.py wrappers/python/tests

if HAVE_CHECK
# All that a machine with a GPU needs to test Gradwire. Another build may supply CUDA_MODULE.
# The extension of gradwire.torch goes along if it can be built, as it does in a wheel.
CUDA_MODULE = .libs/gradwire-cuda.so
CLEANFILES += gradwire-gpu-tests.tar.gz

.PHONY: bundle
bundle: all $(GPU_SUITES)
	@test -f $(CUDA_MODULE) || { echo "make bundle needs configure --with-cuda=yes" >&2; exit 1; }
	-PYTHON_INCLUDE=$$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))') \
	    $(MAKE) $(AM_MAKEFLAGS) .libs/gradwire-torch.so
	$(srcdir)/tests/gpu/bundle/pack $(srcdir) $(CUDA_MODULE) $(GPU_SUITES)
endif
