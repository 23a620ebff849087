/* Matrix products through cuBLAS, which is loaded when first needed. fp32 ones may use TF32. */
#include "kernels/cuda/module.h"

#include <dlfcn.h>
#include <mutex>
#include <stdlib.h>

namespace gwi {
namespace {

template <class Real>
using gemm = int (*)(void *handle, int transposes_a, int transposes_b, int m, int n, int k,
                     const Real *alpha, const Real *a, int lda, const Real *b, int ldb,
                     const Real *beta, Real *c, int ldc);
enum { TF32_TENSOR_OP_MATH = 3 };

struct {
    std::mutex lock; /* also keeps a handle's stream until its product is queued */
    int (*create)(void **handle);
    int (*set_stream)(void *handle, cudaStream_t stream);
    int (*set_math_mode)(void *handle, int mode);
    gemm<float> sgemm;
    gemm<double> dgemm;
    void *handles[GWI_MOST_DEVICES];
} cublas;

/* One that is loaded already, as PyTorch's is, comes first. */
void *open_library() {
    const char *path = secure_getenv("GRADWIRE_CUBLAS_LIBRARY");
    if (path && *path)
        return dlopen(path, RTLD_NOW);
    for (const int flags : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW})
        for (const char *name : {"libcublas.so.13", "libcublas.so.12"})
            if (void *file = dlopen(name, flags))
                return file;
    return nullptr;
}

template <class Function> bool resolve(void *file, const char *name, Function *function) {
    return (*function = reinterpret_cast<Function>(dlsym(file, name)));
}

gw_status load() {
    void *file = open_library();
    if (file && resolve(file, "cublasCreate_v2", &cublas.create) &&
        resolve(file, "cublasSetStream_v2", &cublas.set_stream) &&
        resolve(file, "cublasSetMathMode", &cublas.set_math_mode) &&
        resolve(file, "cublasSgemm_v2", &cublas.sgemm) &&
        resolve(file, "cublasDgemm_v2", &cublas.dgemm))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                    "Muon on a GPU needs cuBLAS: %s. Set GRADWIRE_CUBLAS_LIBRARY to its path",
                    dlerror());
}

gw_status check_blas(int result, const char *action) {
    return result ? GWI_FAIL(GW_ERROR_SYSTEM, "cannot %s: cuBLAS gives status %d", action, result)
                  : GW_OK;
}

template <class Real> int call(gemm<Real> function, void *handle, const gwi_product_job &job) {
    const Real alpha = Real(job.alpha), beta = Real(job.beta);
    return function(handle, job.transposes_a, job.transposes_b, job.m, job.n, job.k, &alpha,
                    static_cast<const Real *>(job.a), job.lda, static_cast<const Real *>(job.b),
                    job.ldb, &beta, static_cast<Real *>(job.c), job.ldc);
}

} // namespace

gw_status open_blas(int device) {
    const std::lock_guard<std::mutex> held(cublas.lock);
    if (cublas.handles[device])
        return GW_OK;
    if (!cublas.dgemm)
        GWI_TRY(load());
    const device_scope scope(device);
    GWI_TRY(scope.status);
    void *handle;
    GWI_TRY(check_blas(cublas.create(&handle), "start cuBLAS"));
    GWI_TRY(check_blas(cublas.set_math_mode(handle, TF32_TENSOR_OP_MATH), "start cuBLAS"));
    cublas.handles[device] = handle;
    return GW_OK;
}

gw_status multiply(gwi_stream stream, const gwi_product_job *job) {
    static const char action[] = "multiply matrices";
    const std::lock_guard<std::mutex> held(cublas.lock);
    const device_scope scope(stream.device);
    GWI_TRY(scope.status);
    void *handle = cublas.handles[stream.device];
    GWI_TRY(check_blas(cublas.set_stream(handle, stream_of(stream)), action));
    return check_blas(job->dtype == GW_FLOAT64 ? call(cublas.dgemm, handle, *job)
                                               : call(cublas.sgemm, handle, *job),
                      action);
}

} // namespace gwi
