/* Kernels round to nearest, keep denormals and trap nothing, whatever mode the caller has set. */
#pragma once

#if defined(__x86_64__)
typedef unsigned gwi_float_mode;
enum { GWI_MXCSR_DEFAULT = 0x1f80, GWI_MXCSR_FLAGS = 0x3f };

static inline gwi_float_mode gwi_float_mode_enter(void) {
    const unsigned caller = __builtin_ia32_stmxcsr();
    if ((caller & ~GWI_MXCSR_FLAGS) != GWI_MXCSR_DEFAULT)
        __builtin_ia32_ldmxcsr(GWI_MXCSR_DEFAULT);
    return caller;
}

static inline void gwi_float_mode_leave(gwi_float_mode caller) {
    if ((caller & ~GWI_MXCSR_FLAGS) != GWI_MXCSR_DEFAULT)
        __builtin_ia32_ldmxcsr(caller);
}
#else
#include <fenv.h>
typedef fenv_t gwi_float_mode;

static inline gwi_float_mode gwi_float_mode_enter(void) {
    fenv_t caller;
    fegetenv(&caller);
    fesetenv(FE_DFL_ENV);
    return caller;
}

static inline void gwi_float_mode_leave(gwi_float_mode caller) {
    fesetenv(&caller);
}
#endif
