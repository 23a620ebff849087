/* The norm and the finite check of a step. A subwarp of threads takes one block of the norm. */
#include "kernels/cuda/step.h"

namespace gwi {
namespace {

static_assert(sizeof(unsigned long long) == sizeof(uint64_t));

GWI_ON_DEVICE void add_atomically(uint64_t *sum, uint64_t term) {
    if (term)
        atomicAdd(reinterpret_cast<unsigned long long *>(sum), term);
}

template <class T> GWI_ON_DEVICE gwi_exact_term block_squares(const T *values, size_t length) {
    using Real = real_of<T>;
    const Real rescale = Real(sizeof(Real) == 8 ? GWI_DOUBLE_RESCALE : GWI_FLOAT_RESCALE);
    const auto scaled = [&](Real scale) {
        return [=](size_t at, auto count) {
            constexpr int N = decltype(count)::value;
            const pack<T, N> raw = load_pack<N, T>(values, at);
            pack<Real, N> value;
#pragma unroll
            for (int i = 0; i < N; i++)
                value.item[i] = widen(raw.item[i]) * scale;
            return value;
        };
    };
    const bool packed = starts_pack<T>(values);
    const Real sum = sum_squares<Real, 8>(length, packed, scaled(1));
    if (sum >= 1 / rescale && sum < Real(INFINITY))
        return gwi_exact_term_of(sum, 0);
    /* The squares overflowed, or may have vanished. */
    const bool too_large = sum > 1;
    return gwi_exact_term_of(
        sum_squares<Real, 1>(length, packed, scaled(too_large ? 1 / rescale : rescale)),
        (too_large ? 2 : -2) * ilogb(rescale));
}

GWI_ON_DEVICE gwi_exact_term part_squares(const gwi_device_part &part, size_t block) {
    const size_t row_blocks = gwi_device_row_blocks(&part),
                 column = block % row_blocks * GWI_NORM_BLOCK, left = part.width - column,
                 at = block / row_blocks * part.width + column,
                 length = left < GWI_NORM_BLOCK ? left : size_t(GWI_NORM_BLOCK);
    switch (part.gradient_dtype) {
    case GW_FLOAT64:
        return block_squares(static_cast<const double *>(part.gradient) + at, length);
    case GW_FLOAT32:
        return block_squares(static_cast<const float *>(part.gradient) + at, length);
    case GW_FLOAT16:
        return block_squares(static_cast<const fp16 *>(part.gradient) + at, length);
    default:
        return block_squares(static_cast<const bf16 *>(part.gradient) + at, length);
    }
}

/* Exact sums do not depend on their order, so atomics lose nothing. */
__global__ void __launch_bounds__(STEP_THREADS) measure_blocks(const gwi_device_step step) {
    static_assert(unsigned(GWI_EXACT_DIGITS) <= STEP_THREADS);
    __shared__ uint64_t digits[GWI_EXACT_DIGITS];
    if (threadIdx.x < GWI_EXACT_DIGITS)
        digits[threadIdx.x] = 0;
    __syncthreads();

    const size_t block = size_t(blockIdx.x) * STEP_SUBWARPS + threadIdx.x / SUBWARP_THREADS;
    if (block < step.blocks) {
        const gwi_device_part &part =
            step.parts[find_part<&gwi_device_part::first_block>(step, block)];
        const gwi_exact_term term = part_squares(part, block - part.first_block);
        const bool leads = threadIdx.x % SUBWARP_THREADS == 0;
        if (leads && term.first < 0) {
            add_atomically(&step.tally->squares.non_finite, 1);
            atomicMax(gwi_tally_words(step.tally) + step.rank, ~unsigned(part.index));
        } else if (leads && part.counts_in_norm) {
#pragma unroll
            for (int i = 0; i < 3; i++)
                add_atomically(&digits[term.first + i], term.digits[i]);
        }
    }

    __syncthreads();
    if (threadIdx.x < GWI_EXACT_DIGITS)
        add_atomically(&step.tally->squares.digits[threadIdx.x], digits[threadIdx.x]);
}

} // namespace

gw_status measure(gwi_stream stream, const gwi_device_step *step) {
    return launch<measure_blocks>(stream, divide_up(step->blocks, STEP_SUBWARPS), STEP_THREADS,
                                  *step);
}

} // namespace gwi
