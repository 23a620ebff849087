/* gwi_reduce_job on the device. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

struct operands {
    void *addresses[GWI_MOST_REDUCE_OPERANDS]; /* the sources, then the targets */
    int sources, count;
};

template <class T> struct combine_reals {
    using element = T;
    using total = real_of<T>;
    gw_reduction reduction;
    total scale;

    GWI_ON_DEVICE total first(T value) const {
        return reduction == GW_SUM ? next(0, value) : widen(value);
    }

    GWI_ON_DEVICE total next(total so_far, T stored) const {
        const total value = widen(stored);
        if (reduction == GW_SUM)
            return so_far + value * scale;
        const bool wins = reduction == GW_MIN ? value < so_far : value > so_far;
        return wins || value != value ? value : so_far;
    }

    GWI_ON_DEVICE T result(total value) const {
        return narrow<T>(value);
    }
};

template <class T> struct combine_integers {
    using element = T;
    using total = T;
    gw_reduction reduction;
    bool is_bool;

    GWI_ON_DEVICE T first(T value) const {
        return value;
    }

    GWI_ON_DEVICE T next(T so_far, T value) const {
        using wrapping = std::make_unsigned_t<T>;
        if (reduction == GW_SUM && !is_bool)
            return T(wrapping(so_far) + wrapping(value));
        return (reduction == GW_MIN ? value < so_far : value > so_far) ? value : so_far;
    }

    GWI_ON_DEVICE T result(T value) const {
        return is_bool ? value != 0 : value;
    }
};

template <int N, class Rule>
GWI_ON_DEVICE void reduce_pack(const operands &all, const Rule &rule, size_t at) {
    using T = typename Rule::element;
    typename Rule::total totals[N];
    pack<T, N> values = load_pack<N, T>(all.addresses[0], at);
#pragma unroll
    for (int i = 0; i < N; i++)
        totals[i] = rule.first(values.item[i]);
#pragma unroll 1
    for (int s = 1; s < all.sources; s++) {
        values = load_pack<N, T>(all.addresses[s], at);
#pragma unroll
        for (int i = 0; i < N; i++)
            totals[i] = rule.next(totals[i], values.item[i]);
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        values.item[i] = rule.result(totals[i]);
#pragma unroll 1
    for (int t = all.sources; t < all.count; t++)
        store_pack(all.addresses[t], at, values);
}

template <class Rule>
__global__ void reduce_elements(const __grid_constant__ operands all, const Rule rule, size_t packs,
                                size_t singles) {
    constexpr int VLEN = vlen_of<typename Rule::element>;
    GWI_EACH_ITEM (item, packs)
        reduce_pack<VLEN>(all, rule, item * VLEN);
    GWI_EACH_ITEM (item, singles)
        reduce_pack<1>(all, rule, packs * VLEN + item);
}

template <class Rule>
gw_status reduce_by(gwi_stream stream, const gwi_reduce_job &job, size_t elements, Rule rule) {
    operands all = {{}, job.source_count, job.source_count + job.target_count};
    bool aligned = true;
    for (int i = 0; i < all.count; i++) {
        all.addresses[i] =
            i < all.sources ? const_cast<void *>(job.sources[i]) : job.targets[i - all.sources];
        aligned &= is_aligned(all.addresses[i]);
    }
    constexpr int VLEN = vlen_of<typename Rule::element>;
    const size_t packs = aligned ? elements / VLEN : 0, singles = elements - packs * VLEN;
    return launch<reduce_elements<Rule>>(stream, striding_blocks(packs + singles), STRIDING_THREADS,
                                         all, rule, packs, singles);
}

} // namespace

gw_status reduce(gwi_stream stream, const gwi_reduce_job *job, size_t elements) {
    if (job->source_count < 1 || job->source_count + job->target_count > GWI_MOST_REDUCE_OPERANDS)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "a GPU reduces at most %d sources and targets together, not %d and %d",
                        GWI_MOST_REDUCE_OPERANDS, job->source_count, job->target_count);
    if (gwi_dtype_is_float(job->dtype))
        return with_real_type(job->dtype, [&](auto element) {
            using rule = combine_reals<decltype(element)>;
            return reduce_by(stream, *job, elements,
                             rule{job->reduction, typename rule::total(job->scale)});
        });
    return with_integer_type(job->dtype, [&](auto element) {
        using rule = combine_integers<decltype(element)>;
        return reduce_by(stream, *job, elements, rule{job->reduction, job->dtype == GW_BOOL});
    });
}

} // namespace gwi
