/* Divides an array by its norm. The sums have a fixed order, so that a run can be repeated. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

enum : unsigned { THREADS = GWI_NORMALIZE_SCRATCH / sizeof(double) };

/* The sum of a value from each thread of the block, for all of them. */
GWI_ON_DEVICE double block_sum(double value) {
    __shared__ double sums[THREADS];
    sums[threadIdx.x] = value;
    __syncthreads();
    for (unsigned half = THREADS / 2; half; half /= 2) {
        if (threadIdx.x < half)
            sums[threadIdx.x] += sums[threadIdx.x + half];
        __syncthreads();
    }
    return sums[0];
}

template <class Real>
__global__ void __launch_bounds__(THREADS)
    sum_of_squares(const Real *values, size_t count, double *sums) {
    double sum = 0;
    GWI_EACH_ITEM (i, count)
        sum += double(values[i]) * double(values[i]);
    sum = block_sum(sum);
    if (!threadIdx.x)
        sums[blockIdx.x] = sum;
}

template <class Real>
__global__ void __launch_bounds__(THREADS)
    divide_by_norm(Real *values, size_t count, double least, const double *sums) {
    const double norm =
        fmax(sqrt(block_sum(threadIdx.x < gridDim.x ? sums[threadIdx.x] : 0)), least);
    const double factor = norm > 0 ? 1 / norm : 0;
    GWI_EACH_ITEM (i, count)
        values[i] = Real(values[i] * factor);
}

template <class Real>
gw_status run(gwi_stream stream, Real *values, size_t count, double least, double *sums) {
    const size_t wanted = divide_up(count, 16 * THREADS),
                 blocks = wanted < THREADS ? wanted : size_t(THREADS);
    GWI_TRY(launch<sum_of_squares<Real>>(stream, blocks, THREADS, values, count, sums));
    return launch<divide_by_norm<Real>>(stream, blocks, THREADS, values, count, least, sums);
}

} // namespace

gw_status normalize(gwi_stream stream, gw_dtype dtype, void *values, size_t count, double least,
                    void *scratch) {
    double *sums = static_cast<double *>(scratch);
    return dtype == GW_FLOAT64 ? run(stream, static_cast<double *>(values), count, least, sums)
                               : run(stream, static_cast<float *>(values), count, least, sums);
}

} // namespace gwi
