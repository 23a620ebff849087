/* Look-ups in a table, with the bits of kernels/body/bags.h. See gwi_bag_kind. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

/* A thread has N columns of one bag, so a warp reads each row in one piece. */
template <class Input, class Output, int N>
__global__ void sum_bags(const __grid_constant__ gwi_row_sum_job job, size_t count) {
    using real = real_of<Input>;
    const size_t packs = job.width / N;
    GWI_EACH_ITEM (item, count * packs) {
        const size_t bag = item / packs, column = (item - bag * packs) * N;
        const uint32_t end = job.starts[bag + 1];
        real totals[N] = {};
#pragma unroll 8
        for (uint32_t at = job.starts[bag]; at < end; at++) {
            const pack<Input, N> values = load_pack<N, Input>(job.rows[at], column);
            const real scale = real(job.scales ? job.scales[at] : job.scale);
#pragma unroll
            for (int i = 0; i < N; i++)
                totals[i] += widen(values.item[i]) * scale;
        }
        pack<Output, N> results;
#pragma unroll
        for (int i = 0; i < N; i++)
            results.item[i] = narrow<Output>(totals[i]);
        store_pack(job.outputs ? job.outputs[bag] : job.output, job.outputs ? column : item * N,
                   results);
    }
}

template <class Input, class Output>
__global__ void max_bags(const __grid_constant__ gwi_bag_job job, size_t count) {
    using real = real_of<Input>;
    const gwi_row_sum_job &sum = job.sum;
    GWI_EACH_ITEM (item, count * sum.width) {
        const size_t bag = item / sum.width, column = item - bag * sum.width;
        real best = 0, winner = 0;
        for (uint32_t first = sum.starts[bag], at = first; at < sum.starts[bag + 1]; at++) {
            const real next = widen(static_cast<const Input *>(sum.rows[at])[column]);
            if (at == first || next > best) {
                best = next;
                winner = real(at - first);
            }
        }
        static_cast<Output *>(sum.output)[item] = narrow<Output>(best);
        static_cast<real *>(job.winners)[item] = winner;
    }
}

template <class T>
__global__ void max_gradients(const __grid_constant__ gwi_bag_job job, size_t count) {
    using real = real_of<T>;
    const gwi_row_sum_job &sum = job.sum;
    GWI_EACH_ITEM (item, count * sum.width) {
        const size_t bag = item / sum.width, column = item - bag * sum.width;
        const real winner = static_cast<const real *>(job.winners)[item],
                   gradient = widen(static_cast<const T *>(job.gradient)[item]);
        for (uint32_t first = sum.starts[bag], at = first; at < sum.starts[bag + 1]; at++)
            static_cast<T *>(sum.output)[at * sum.width + column] =
                narrow<T>(winner == real(at - first) ? gradient : real(0));
    }
}

enum : unsigned { WARP = 32 };

/* A warp has one bag. Its lanes hold the partial sums in which a CPU adds a row's products. */
template <class Input, class Output>
__global__ void dot_bags(const __grid_constant__ gwi_bag_job job, size_t count) {
    using real = real_of<Input>;
    constexpr unsigned LANES = GWI_SQUARE_BYTES / sizeof(real);
    const gwi_row_sum_job &sum = job.sum;
    GWI_EACH_ITEM (item, count * WARP) {
        const size_t bag = item / WARP, lane = item % WARP;
        const Output *gradient = static_cast<const Output *>(job.gradient) + bag * sum.width;
        for (uint32_t at = sum.starts[bag]; at < sum.starts[bag + 1]; at++) {
            const Input *row = static_cast<const Input *>(sum.rows[at]);
            real total = 0;
            for (size_t column = lane; row && lane < LANES && column < sum.width; column += LANES)
                total += widen(row[column]) * widen(gradient[column]);
            for (int half = LANES / 2; half; half /= 2)
                total += __shfl_xor_sync(~0u, total, half);
            if (lane == 0)
                static_cast<Output *>(sum.output)[at] = narrow<Output>(total);
        }
    }
}

template <class T>
__global__ void renorm_rows(const __grid_constant__ gwi_bag_job job, size_t count) {
    GWI_EACH_ITEM (bag, count) {
        T *row = static_cast<T *>(const_cast<void *>(job.sum.rows[job.sum.starts[bag]]));
        double total = 0;
        for (size_t column = 0; column < job.sum.width; column++)
            total = gwi_norm_add(total, widen(row[column]), job.norm_type);
        const auto factor = real_of<T>(gwi_renorm_factor(total, job.norm_type, job.max_norm));
        for (size_t column = 0; factor != 1 && column < job.sum.width; column++)
            row[column] = narrow<T>(widen(row[column]) * factor);
    }
}

template <auto kernel, class Job>
gw_status launch_over(gwi_stream stream, size_t items, const Job &job, size_t count) {
    return launch<kernel>(stream, striding_blocks(items), STRIDING_THREADS, job, count);
}

template <class Input, class Output>
gw_status bags_as(gwi_stream stream, const gwi_bag_job &job, size_t count) {
    if constexpr (std::is_same_v<Input, Output> || sizeof(Input) + sizeof(Output) == 6) {
        constexpr int VLEN = vlen_of<Input, Output>;
        const size_t elements = count * job.sum.width;
        switch (job.kind) {
        case GWI_BAG_SUM:
            return job.is_aligned && job.sum.width % VLEN == 0
                       ? launch_over<sum_bags<Input, Output, VLEN>>(stream, elements / VLEN,
                                                                    job.sum, count)
                       : launch_over<sum_bags<Input, Output, 1>>(stream, elements, job.sum, count);
        case GWI_BAG_MAX:
            return launch_over<max_bags<Input, Output>>(stream, elements, job, count);
        case GWI_BAG_MAX_GRADIENT:
            return launch_over<max_gradients<Input>>(stream, elements, job, count);
        case GWI_BAG_DOTS:
            return launch_over<dot_bags<Input, Output>>(stream, count * WARP, job, count);
        case GWI_BAG_RENORM:
            return launch_over<renorm_rows<Input>>(stream, count, job, count);
        }
    }
    return GWI_FAIL(GW_ERROR_UNSUPPORTED, "rows of dtype %d cannot be pooled into dtype %d",
                    job.sum.input_dtype, job.sum.output_dtype);
}

} // namespace

gw_status bags(gwi_stream stream, const gwi_bag_job *job, size_t count) {
    return with_real_type(job->sum.input_dtype, [&](auto input) {
        return with_real_type(job->sum.output_dtype, [&](auto output) {
            return bags_as<decltype(input), decltype(output)>(stream, *job, count);
        });
    });
}

} // namespace gwi
