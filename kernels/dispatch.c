#include "kernels/kernels.h"

#include "core/base/caches.h"
#include "core/base/settings.h"
#include "core/base/text.h"

#include <string.h>

extern const gwi_kernels gwi_kernels_scalar, gwi_kernels_avx2, gwi_kernels_avx512, gwi_kernels_neon;

int gwi_kernels_list(const gwi_kernels *tables[GWI_MAX_KERNEL_TABLES]) {
    gwi_caches_detect();
    int count = 0;
    tables[count++] = &gwi_kernels_scalar;
#if defined(__x86_64__)
    __builtin_cpu_init(); /* a program's own constructor may get here before libgcc's has run */
    /* The kernels also use F16C, which every CPU with these has, and Clang 14 cannot ask for. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return count;
    tables[count++] = &gwi_kernels_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw"))
        tables[count++] = &gwi_kernels_avx512;
#elif defined(__aarch64__)
    tables[count++] = &gwi_kernels_neon;
#endif
    return count;
}

gw_status gwi_kernels_select(const gwi_kernels **kernels) {
    const gwi_kernels *tables[GWI_MAX_KERNEL_TABLES];
    const int count = gwi_kernels_list(tables);
    static const char *const names[] = {"auto", "scalar", "avx2", "avx512", "neon"};
    int wanted = 0;
    GWI_TRY(gwi_setting_choice("GRADWIRE_ISA", names, sizeof names / sizeof *names, &wanted));
    gwi_text runnable = {0};
    for (int i = count - 1; i >= 0; i--) {
        if (!wanted || strcmp(names[wanted], tables[i]->name) == 0) {
            *kernels = tables[i];
            return GW_OK;
        }
        gwi_text_list(&runnable, "%s", tables[count - 1 - i]->name);
    }
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "GRADWIRE_ISA is \"%s\", which this CPU cannot run: it has %s", names[wanted],
                    runnable.data);
}
