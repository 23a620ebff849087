/* Copies, casts, scales and accumulates many spans in a launch. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

enum : unsigned { THREADS = 256, TILE_BYTES = 4 * THREADS * ACCESS_BYTES, MOST_SPANS = 128 };

/* Span s is cut into tiles, which blocks first_block[s] and up take. */
struct span_table {
    gwi_transfer_span spans[MOST_SPANS];
    uint32_t first_block[MOST_SPANS];
    uint32_t count;
};

template <class T> struct move_bits {
    using source = T;
    using target = T;
    static constexpr bool accumulate = false;

    GWI_ON_DEVICE T operator()(T value, T) const {
        return value;
    }
};

template <class Source, class Target> struct scale_reals {
    using source = Source;
    using target = Target;
    real_of<Source, Target> scale;
    bool accumulate;

    GWI_ON_DEVICE Target operator()(Source value, Target old) const {
        const auto product = widen(value) * scale;
        return narrow<Target>(accumulate ? widen(old) + product : product);
    }
};

/* On unsigned types, so that sums wrap and one kernel serves both signs. */
template <class Source, class Target> struct cast_integers {
    using source = Source;
    using target = Target;
    bool is_signed, from_bool, to_bool, accumulate;

    GWI_ON_DEVICE Target operator()(Source value, Target old) const {
        const uint64_t wide = from_bool   ? value != 0
                              : is_signed ? uint64_t(std::make_signed_t<Source>(value))
                                          : value;
        return to_bool ? wide || old : Target(wide + old);
    }
};

template <int N, class Rule>
GWI_ON_DEVICE void convert_pack(const Rule &rule, const gwi_transfer_span &span, size_t at) {
    pack<typename Rule::source, N> values = {};
    pack<typename Rule::target, N> results = {};
    if (span.source)
        values = load_pack<N, typename Rule::source>(span.source, at);
    if (rule.accumulate)
        results = load_pack<N, typename Rule::target>(span.target, at);
#pragma unroll
    for (int i = 0; i < N; i++)
        results.item[i] = rule(values.item[i], results.item[i]);
    store_pack(span.target, at, results);
}

template <class Rule>
constexpr int vlen_for = vlen_of<typename Rule::source, typename Rule::target>;
template <class Rule> constexpr size_t tile_for = TILE_BYTES / ACCESS_BYTES *vlen_for<Rule>;

template <class Rule>
__global__ void __launch_bounds__(THREADS)
    convert_tiles(const __grid_constant__ span_table table, const Rule rule) {
    uint32_t low = 0;
    for (uint32_t high = table.count; high - low > 1;) {
        const uint32_t middle = (low + high) / 2;
        (table.first_block[middle] <= blockIdx.x ? low : high) = middle;
    }
    constexpr int VLEN = vlen_for<Rule>;
    const gwi_transfer_span span = table.spans[low];
    const size_t begin = (blockIdx.x - table.first_block[low]) * tile_for<Rule>;
    const size_t end =
        span.elements - begin < tile_for<Rule> ? span.elements : begin + tile_for<Rule>;
    const size_t packed =
        is_aligned(span.source) && is_aligned(span.target) ? end - end % VLEN : begin;
    for (size_t at = begin + threadIdx.x * VLEN; at < packed; at += THREADS * VLEN)
        convert_pack<VLEN>(rule, span, at);
    for (size_t at = packed + threadIdx.x; at < end; at += THREADS)
        convert_pack<1>(rule, span, at);
}

template <class Rule>
gw_status convert_by(gwi_stream stream, const gwi_convert_job &job, Rule rule) {
    for (size_t next = 0; next < job.count;) {
        span_table table = {};
        size_t blocks = 0;
        for (; next < job.count && table.count < MOST_SPANS; next++) {
            if (!job.spans[next].elements)
                continue;
            table.spans[table.count] = job.spans[next];
            table.first_block[table.count++] = uint32_t(blocks);
            blocks += divide_up(job.spans[next].elements, tile_for<Rule>);
        }
        GWI_TRY(launch<convert_tiles<Rule>>(stream, blocks, THREADS, table, rule));
    }
    return GW_OK;
}

size_t size_of(gw_dtype dtype) {
    size_t size = 0;
    const auto measure = [&](auto element) {
        size = sizeof element;
        return GW_OK;
    };
    (void)(gwi_dtype_is_float(dtype) ? with_real_type(dtype, measure)
                                     : with_integer_type(dtype, measure));
    return size;
}

} // namespace

gw_status convert(gwi_stream stream, const gwi_convert_job *job) {
    const gw_dtype from = job->source_dtype, to = job->target_dtype;
    const bool real = gwi_dtype_is_float(from);
    if (real != gwi_dtype_is_float(to))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "a GPU does not convert dtype %d to %d", from, to);
    if (from == to && !job->accumulate && (!real || job->scale == 1))
        return with_unsigned_type(size_of(from), [&](auto element) {
            return convert_by(stream, *job, move_bits<decltype(element)>());
        });
    if (real)
        return with_real_type(from, [&](auto source) {
            return with_real_type(to, [&](auto target) {
                using rule = scale_reals<decltype(source), decltype(target)>;
                return convert_by(stream, *job,
                                  rule{decltype(rule::scale)(job->scale), job->accumulate});
            });
        });
    return with_unsigned_type(size_of(from), [&](auto source) {
        return with_unsigned_type(size_of(to), [&](auto target) {
            using rule = cast_integers<decltype(source), decltype(target)>;
            return convert_by(
                stream, *job,
                rule{from < GW_UINT8, from == GW_BOOL, to == GW_BOOL, job->accumulate});
        });
    });
}

} // namespace gwi
