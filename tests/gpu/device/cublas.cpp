/* The calls of cuBLAS that the module makes. A product runs in its stream, in double precision. */
#include <cuda_runtime.h>
#include <stdlib.h>

namespace {

enum { SUCCESS = 0, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };

struct context {
    cudaStream_t stream;
};

template <class Real>
int gemm(context *handle, int transposes_a, int transposes_b, int m, int n, int k, Real alpha,
         const Real *a, int lda, const Real *b, int ldb, Real beta, Real *c, int ldc) {
    if (lda < (transposes_a ? k : m) || ldb < (transposes_b ? n : k) || ldc < m)
        return INVALID_VALUE;
    const auto product = [=] {
        for (size_t j = 0; j < size_t(n); j++)
            for (size_t i = 0; i < size_t(m); i++) {
                double sum = 0;
                for (size_t l = 0; l < size_t(k); l++)
                    sum += double(a[transposes_a ? l + i * lda : i + l * lda]) *
                           b[transposes_b ? j + l * ldb : l + j * ldb];
                Real &result = c[i + j * ldc];
                result = Real(alpha * sum + (beta ? beta * result : 0));
            }
    };
    return simulator::enqueue(handle->stream, simulator::task_of(product)) ? EXECUTION_FAILED
                                                                           : SUCCESS;
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

int cublasCreate_v2(context **handle) {
    *handle = new context{};
    return SUCCESS;
}

int cublasSetStream_v2(context *handle, cudaStream_t stream) {
    handle->stream = stream;
    return SUCCESS;
}

int cublasSetMathMode(context *, int) {
    return SUCCESS;
}

#define GEMM(name, Real)                                                                           \
    int name(context *handle, int transposes_a, int transposes_b, int m, int n, int k,             \
             const Real *alpha, const Real *a, int lda, const Real *b, int ldb, const Real *beta,  \
             Real *c, int ldc) {                                                                   \
        return gemm(handle, transposes_a, transposes_b, m, n, k, *alpha, a, lda, b, ldb, *beta, c, \
                    ldc);                                                                          \
    }
GEMM(cublasSgemm_v2, float)
GEMM(cublasDgemm_v2, double)
}
#pragma GCC visibility pop
