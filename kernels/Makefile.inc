libinternal_la_SOURCES += kernels/kernels.h kernels/launches.h kernels/device.h kernels/dispatch.c kernels/body/vectors.h \
	kernels/body/real.h kernels/body/reduce.h kernels/body/rows.h kernels/body/rules.h kernels/body/sweep.h \
	kernels/body/squares.h kernels/body/bags.h kernels/interleaving.h kernels/exact.c kernels/exact.h \
	kernels/anywhere.h kernels/coefficients.h kernels/device_step.h kernels/decision.h \
	kernels/packed.h kernels/body/blocks.h kernels/body/codes.h kernels/body/planes.h \
	kernels/body/table.h kernels/body/typed.h kernels/cpu/mode.h kernels/cpu/scalar.c

if HOST_X86_64
noinst_LTLIBRARIES += libavx2.la libavx512.la
libinternal_la_LIBADD += libavx2.la libavx512.la
libavx2_la_SOURCES = kernels/cpu/avx.h kernels/cpu/avx2.c
libavx2_la_CFLAGS = $(LIBRARY_CFLAGS) -mavx2 -mfma -mf16c
libavx512_la_SOURCES = kernels/cpu/avx512.c
libavx512_la_CFLAGS = $(LIBRARY_CFLAGS) -mavx512f -mavx512bw
endif

if HOST_AARCH64
libinternal_la_SOURCES += kernels/cpu/neon.c
endif
