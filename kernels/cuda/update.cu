/* The one pass that updates state, masters and weights. A block of threads takes one tile. */
#include "kernels/cuda/step.h"

namespace gwi {
namespace {

/* Uses the fp32 master if it rounds to the 16-bit weight. If not, the user has set the weight. */
template <class Weight>
GWI_ON_DEVICE real_of<Weight> true_weight(Weight weight, real_of<Weight> master) {
    if constexpr (sizeof(Weight) == 2)
        return narrow<Weight>(master).bits == weight.bits ? master : widen(weight);
    else
        return weight;
}

/* `Common` compiles in plain Adam. Otherwise all threads branch alike on the part's formula. */
template <bool Common, class Weight, class Gradient> struct sweep {
    using Real = real_of<Weight>;
    using rule = rules<Real>;
    static constexpr int VLEN = state_vlen<Real>;
    static constexpr bool MASTERED = sizeof(Weight) == 2;

    /* Not copies: they stay in the L1 cache, and leave the registers to the data. */
    const gwi_device_part &part;
    const terms_in<Real> &terms;

    template <int N> struct inputs { pack<Real, N> weight, gradient; };

    template <int N> struct stored {
        pack<Weight, N> weight;
        pack<Gradient, N> gradient;
        pack<Real, N> master;
    };

    template <int N> GWI_ON_DEVICE stored<N> load(size_t at, size_t from) const {
        return {load_pack<N, Weight>(part.weights, at), load_pack<N, Gradient>(part.gradient, from),
                MASTERED ? load_pack<N, Real>(part.master, at) : pack<Real, N>()};
    }

    template <int N> GWI_ON_DEVICE inputs<N> interpret(const stored<N> &raw) const {
        inputs<N> given;
#pragma unroll
        for (int i = 0; i < N; i++) {
            given.weight.item[i] = true_weight(raw.weight.item[i], raw.master.item[i]);
            given.gradient.item[i] =
                rule::effective_of(&terms.constants, terms.gradient_factor, given.weight.item[i],
                                   widen(raw.gradient.item[i]));
        }
        return given;
    }

    /* Updates N weights from `at` on, with the gradient's elements from `from` on. */
    template <int N> GWI_ON_DEVICE void advance(size_t at, size_t from, Real row_state) const {
        const gwi_formula formula = Common ? gwi_formula{GW_ADAM, 2} : part.formula;
        const int arrays = formula.arrays;
        /* All loads start before any is used. */
        const stored<N> raw = load<N>(at, from);
        pack<Real, N> state[GWI_MOST_ARRAYS] = {};
#pragma unroll
        for (int array = 0; array < GWI_MOST_ARRAYS; array++)
            if (array < arrays)
                state[array] = load_pack<N, Real>(part.state[array], at);
        const inputs<N> given = interpret(raw);

        pack<Real, N> master;
        pack<Weight, N> weight;
#pragma unroll
        for (int i = 0; i < N; i++) {
            Real own[GWI_MOST_ARRAYS] = {arrays ? state[0].item[i] : row_state, state[1].item[i],
                                         state[2].item[i]};
            const Real next = rule::advance_of(formula, &terms.constants, given.weight.item[i],
                                               given.gradient.item[i], own);
            master.item[i] = narrow<Real>(next);
            weight.item[i] = narrow<Weight>(next);
#pragma unroll
            for (int array = 0; array < GWI_MOST_ARRAYS; array++)
                state[array].item[i] = narrow<Real>(rule::flush_of(own[array]));
        }

#pragma unroll
        for (int array = 0; array < GWI_MOST_ARRAYS; array++)
            if (array < arrays)
                store_pack(part.state[array], at, state[array]);
        if constexpr (MASTERED)
            store_pack(part.master, at, master);
        store_pack(part.weights, at, weight);
    }

    GWI_ON_DEVICE size_t table_row(size_t row) const {
        return part.indices ? size_t(part.indices[row]) - part.first_row : row;
    }

    /* Each thread reads only the columns that it will update, and the row's sum before a sync. */
    GWI_ON_DEVICE Real accumulate_row(size_t row, bool packed) const {
        const size_t own = table_row(row), width = part.width;
        Real *sum = static_cast<Real *>(part.state[0]) + own;
        const Real before = *sum;
        const Real squares = sum_squares<Real, 1>(width, packed, [&](size_t at, auto count) {
            return interpret(load<decltype(count)::value>(own * width + at, row * width + at))
                .gradient;
        });
        const Real after = before + squares / Real(width);
        __syncwarp(
            subwarp_mask()); /* a shuffle does not order the others' reads before this write */
        if (threadIdx.x % SUBWARP_THREADS == 0)
            *sum = narrow<Real>(rule::flush_of(after));
        return after;
    }

    GWI_ON_DEVICE void run(size_t tile) const {
        /* State and masters are the library's own, and always aligned. */
        const bool packed = starts_pack<Weight>(part.weights) &&
                            starts_pack<Gradient>(part.gradient) &&
                            (part.width % VLEN == 0 || (part.rows == 1 && !part.indices));
        const size_t row_packs = gwi_device_row_packs(&part), packs = part.rows * row_packs;
        size_t next = tile * GWI_TILE_PACKS + threadIdx.x, end = (tile + 1) * GWI_TILE_PACKS;
        unsigned stride = STEP_THREADS;
        Real row_state = 0;
        if (!Common && part.formula.body == GW_ROWWISE_ADAGRAD) {
            const size_t row = tile * GWI_TILE_ROWS + threadIdx.x / SUBWARP_THREADS;
            if (row >= part.rows)
                return;
            row_state = accumulate_row(row, packed);
            next = row * row_packs + threadIdx.x % SUBWARP_THREADS;
            end = (row + 1) * row_packs;
            stride = SUBWARP_THREADS;
        }
#pragma unroll 1
        for (end = end < packs ? end : packs; next < end; next += stride) {
            const size_t row = part.rows == 1 ? 0 : next / row_packs,
                         column = (next - row * row_packs) * VLEN,
                         at = table_row(row) * part.width + column,
                         from = row * part.width + column;
            if (packed && column + VLEN <= part.width) {
                advance<VLEN>(at, from, row_state);
                continue;
            }
#pragma unroll 1
            for (size_t i = 0; i < VLEN && column + i < part.width; i++)
                advance<1>(at + i, from + i, row_state);
        }
    }
};

template <bool Common, class Weight, class Gradient>
GWI_ON_DEVICE void run_tile(const gwi_device_part &part, const gwi_device_terms &terms) {
    const sweep<Common, Weight, Gradient> self = {
        part, reinterpret_cast<const terms_in<real_of<Weight>> &>(terms)};
    self.run(blockIdx.x - part.first_tile);
}

template <bool Common>
__global__ void __launch_bounds__(STEP_THREADS, Common ? 4 : 3)
    update_tiles(const gwi_device_step step) {
    const size_t found = find_part<&gwi_device_part::first_tile>(step, blockIdx.x);
    const gwi_device_part &part = step.parts[found];
    const gwi_device_terms &terms = step.terms[found];
    if (step.outcome->decision.skipped || part.packed || gwi_device_part_is_common(&part) != Common)
        return;
    const bool widened = part.gradient_dtype != part.dtype;
    if (part.dtype == GW_FLOAT32)
        run_tile<Common, float, float>(part, terms);
    else if (part.dtype == GW_FLOAT16)
        (widened ? run_tile<Common, fp16, float>(part, terms)
                 : run_tile<Common, fp16, fp16>(part, terms));
    else if (part.dtype == GW_BFLOAT16)
        (widened ? run_tile<Common, bf16, float>(part, terms)
                 : run_tile<Common, bf16, bf16>(part, terms));
    else if constexpr (!Common)
        run_tile<Common, double, double>(part, terms);
}

template <class Weight>
__global__ void refresh_masters(const void *weights, float *masters, size_t elements) {
    GWI_EACH_ITEM (i, elements)
        masters[i] =
            narrow<float>(true_weight(static_cast<const Weight *>(weights)[i], masters[i]));
}

} // namespace

gw_status update(gwi_stream stream, const gwi_device_step *step) {
    const size_t others = step->count - step->common - step->packed;
    GWI_TRY(update_packed(stream, step));
    GWI_TRY(
        launch<update_tiles<true>>(stream, step->common ? step->tiles : 0, STEP_THREADS, *step));
    return launch<update_tiles<false>>(stream, others ? step->tiles : 0, STEP_THREADS, *step);
}

gw_status refresh(gwi_stream stream, gw_dtype dtype, const void *weights, void *masters,
                  size_t elements) {
    const auto of = [&](auto weight) {
        return launch<refresh_masters<decltype(weight)>>(stream, striding_blocks(elements),
                                                         STRIDING_THREADS, weights,
                                                         static_cast<float *>(masters), elements);
    };
    return dtype == GW_FLOAT16 ? of(fp16{}) : of(bf16{});
}

} // namespace gwi
