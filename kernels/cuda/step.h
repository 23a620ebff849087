/* What the kernels of an optimizer step share. */
#pragma once

#include "kernels/cuda/elements.h"

#include "kernels/packed.h" /* first, since Random123 has templates */

extern "C" {
#include "kernels/device_step.h"
}

namespace gwi {

/* A subwarp of neighbouring threads holds the partial sums in which a CPU sums squares. */
enum : unsigned {
    SUBWARP_THREADS = GWI_SQUARE_BYTES / GWI_PACK_BYTES,
    STEP_SUBWARPS = GWI_TILE_ROWS,
    STEP_THREADS = STEP_SUBWARPS * SUBWARP_THREADS
};

template <class Real> constexpr int state_vlen = GWI_PACK_BYTES / sizeof(Real);

/* The CPU's rules, with one number for a vector. */
template <class Real> struct rules {
    static GWI_ON_DEVICE Real fma_of(Real a, Real b, Real c) {
        return fma(a, b, c);
    }

    static GWI_ON_DEVICE Real sqrt_of(Real value) {
        return sqrt(value);
    }

    static GWI_ON_DEVICE Real magnitude_of(Real value) {
        return fabs(value);
    }

#define INLINE             static GWI_ON_DEVICE
#define NAME(name)         name##_of
#define REAL               Real
#define REALS              Real
#define REAL_MIN           Real(sizeof(Real) == 8 ? DBL_MIN : FLT_MIN)
#define SELECT(mask, a, b) ((mask) ? (a) : (b))
#include "kernels/body/rules.h"
#undef INLINE
#undef NAME
#undef REAL
#undef REALS
#undef REAL_MIN
#undef SELECT
};

/* What a gwi_device_terms holds: rounded in decide_step, so that an fp32 update needs no fp64. */
template <class Real> struct terms_in {
    typename rules<Real>::constants_of constants;
    Real gradient_factor;
};
static_assert(sizeof(terms_in<double>) <= sizeof(gwi_device_terms));

/* Whether `address` is aligned for load_pack() of as many T as a thread takes at a time. */
template <class T> GWI_ON_DEVICE bool starts_pack(const void *address) {
    return reinterpret_cast<uintptr_t>(address) % (state_vlen<real_of<T>> * sizeof(T)) == 0;
}

/* The part that a block of the norm, or a tile, belongs to: the last that starts by `number`. */
template <size_t gwi_device_part::*First>
GWI_ON_DEVICE size_t find_part(const gwi_device_step &step, size_t number) {
    size_t low = 0, high = step.count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (step.parts[middle].*First <= number)
            low = middle;
        else
            high = middle;
    }
    return low;
}

GWI_ON_DEVICE unsigned subwarp_mask() {
    return ((1U << SUBWARP_THREADS) - 1) << (threadIdx.x % 32 & ~(SUBWARP_THREADS - 1));
}

/* Adds a subwarp's upper partial sums to its lower until one is left, which all threads get. */
template <class Real, int N> GWI_ON_DEVICE Real fold_subwarp(pack<Real, N> sums) {
    const unsigned subwarp = subwarp_mask();
#pragma unroll
    for (int half = SUBWARP_THREADS / 2; half; half /= 2)
#pragma unroll
        for (int i = 0; i < N; i++)
            sums.item[i] += __shfl_xor_sync(subwarp, sums.item[i], half);
#pragma unroll
    for (int half = N / 2; half; half /= 2)
#pragma unroll
        for (int i = 0; i < half; i++)
            sums.item[i] += sums.item[i + half];
    return sums.item[0];
}

/*
 * A subwarp's sum of the squares of `length` values, in the order of kernels/body/squares.h.
 * `values(at, count)` gives `count()` of them, which is 1 unless `packed` is set.
 */
template <class Real, int Unrolled, class Values>
GWI_ON_DEVICE Real sum_squares(size_t length, bool packed, Values values) {
    constexpr int N = state_vlen<Real>;
    pack<Real, N> sums = {};
    size_t at = threadIdx.x % SUBWARP_THREADS * N;
    const size_t packed_length = packed ? length - length % N : 0;
#pragma unroll Unrolled
    for (; at < packed_length; at += SUBWARP_THREADS * N) {
        const pack<Real, N> value = values(at, std::integral_constant<int, N>());
#pragma unroll
        for (int i = 0; i < N; i++)
            sums.item[i] += value.item[i] * value.item[i];
    }
#pragma unroll 1
    for (; at < length; at += SUBWARP_THREADS * N)
#pragma unroll
        for (int i = 0; i < N; i++)
            if (at + i < length) {
                const Real value = values(at + i, std::integral_constant<int, 1>()).item[0];
                sums.item[i] += value * value;
            }
    return fold_subwarp(sums);
}

/* Members of gwi_device_step_ops that other files define. */
gw_status measure(gwi_stream stream, const gwi_device_step *step);
gw_status update(gwi_stream stream, const gwi_device_step *step);
gw_status update_packed(gwi_stream stream, const gwi_device_step *step); /* a part of that */
gw_status refresh(gwi_stream stream, gw_dtype dtype, const void *weights, void *masters,
                  size_t elements);

} // namespace gwi
