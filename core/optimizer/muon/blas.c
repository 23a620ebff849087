#include "core/optimizer/muon/blas.h"

#include "core/base/dtype.h"
#include "core/base/memory.h"
#include "core/base/object.h"

#include <dlfcn.h>

/* Fortran's, with 32-bit integers. The last two are the lengths of the letters. */
typedef void gemm(const char *, const char *, const int *m, const int *n, const int *k,
                  const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
                  const void *beta, void *c, const int *ldc, size_t, size_t);

static gemm *sgemm, *dgemm;

static bool take_from(const char *name, int flags) {
    void *file = dlopen(name, RTLD_NOW | RTLD_LOCAL | flags);
    sgemm = file ? (gemm *)dlsym(file, "sgemm_") : NULL;
    dgemm = sgemm ? (gemm *)dlsym(file, "dgemm_") : NULL;
    return dgemm;
}

/* PyTorch's comes first if it is loaded, so that a process has one pool of threads for products. */
static gw_status load(void) {
    const char *path = secure_getenv("GRADWIRE_BLAS_LIBRARY");
    if (path && *path ? take_from(path, 0)
                      : take_from("libtorch_cpu.so", RTLD_NOLOAD) ||
                            take_from("libopenblas.so.0", 0) || take_from("libblas.so.3", 0))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                    "Muon needs a BLAS: %s. Install libopenblas0, or set GRADWIRE_BLAS_LIBRARY to "
                    "the path of one",
                    dlerror());
}

gw_status gwi_blas_open(void) {
    static gwi_once loading = {.function = load};
    return gwi_once_run(&loading);
}

void gwi_blas_multiply(const gwi_product_job *job) {
    const float alpha = (float)job->alpha, beta = (float)job->beta;
    const bool is_double = job->dtype == GW_FLOAT64;
    (is_double ? dgemm : sgemm)(
        job->transposes_a ? "T" : "N", job->transposes_b ? "T" : "N", &job->m, &job->n, &job->k,
        is_double ? (const void *)&job->alpha : &alpha, job->a, &job->lda, job->b, &job->ldb,
        is_double ? (const void *)&job->beta : &beta, job->c, &job->ldc, 1, 1);
}

/* Copies what lies above a panel's square to its left. Inlined, so that `size` is a constant. */
__attribute__((always_inline)) static inline void mirror(const gwi_product_job *panel, char *whole,
                                                         size_t first, size_t size) {
    enum { TILE = 16 };
    const size_t stride = (size_t)panel->ldc, end = first + (size_t)panel->n;
    for (size_t tile = 0; tile < first; tile += TILE)
        for (size_t column = first; column < end; column++)
            for (size_t row = tile; row < GWI_MIN(tile + TILE, first); row++)
                memcpy(whole + (column + row * stride) * size,
                       whole + (row + column * stride) * size, size);
}

/* Panels of columns, each down to the diagonal. Not every BLAS exports syrk. */
void gwi_blas_multiply_symmetric(const gwi_product_job *job) {
    enum { PANEL = 256 };
    const size_t size = gwi_dtype_size(job->dtype);
    for (size_t first = 0; first < (size_t)job->n; first += PANEL) {
        gwi_product_job panel = *job;
        panel.n = GWI_MIN(PANEL, job->n - (int)first);
        panel.m = (int)first + panel.n;
        panel.b = (const char *)job->b + first * (job->transposes_b ? 1 : (size_t)job->ldb) * size;
        panel.c = (char *)job->c + first * (size_t)job->ldc * size;
        gwi_blas_multiply(&panel);
        if (size == sizeof(float))
            mirror(&panel, job->c, first, sizeof(float));
        else
            mirror(&panel, job->c, first, sizeof(double));
    }
}
