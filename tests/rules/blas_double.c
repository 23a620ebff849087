/* A BLAS that only counts the multiplications that it is asked for. */
#pragma GCC visibility push(default)

double multiplications;

#define GEMM(name)                                                                                 \
    void name(const char *, const char *, const int *, const int *, const int *);                  \
    void name(const char *a, const char *b, const int *m, const int *n, const int *k) {            \
        (void)a, (void)b;                                                                          \
        multiplications += (double)*m * *n * *k;                                                   \
    }

GEMM(sgemm_)
GEMM(dgemm_)
