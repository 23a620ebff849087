/* The update of parts with packed state. Half a warp takes a block, and each thread a word of
 * codes. */
#include "kernels/cuda/step.h"

namespace gwi {
namespace {

constexpr int VLEN = state_vlen<float>;
constexpr unsigned BLOCK_THREADS = GWI_PACKED_BLOCK / VLEN;
using rule = rules<float>;

GWI_ON_DEVICE int32_t least(int32_t a, int32_t b) {
    return a < b ? a : b;
}

GWI_ON_DEVICE int32_t greatest(int32_t a, int32_t b) {
    return a > b ? a : b;
}

GWI_ON_DEVICE int32_t added(int32_t a, int32_t b) {
    return a + b;
}

#define INLINE             GWI_ON_DEVICE
#define REALS              float
#define WORDS              uint32_t
#define INTEGERS           int32_t
#define BITS_OF            __float_as_uint
#define FROM_BITS          __uint_as_float
#define SELECT(mask, a, b) ((mask) ? (a) : (b))
#include "kernels/body/codes.h"

GWI_ON_DEVICE unsigned block_mask() {
    return ((1U << BLOCK_THREADS) - 1) << (threadIdx.x % 32 & ~(BLOCK_THREADS - 1));
}

/* Combines the values of a block's threads, for each of them. */
template <int32_t (*combine)(int32_t, int32_t)> GWI_ON_DEVICE uint32_t fold(int32_t value) {
#pragma unroll
    for (int half = BLOCK_THREADS / 2; half; half /= 2)
        value = combine(value, __shfl_xor_sync(block_mask(), value, half));
    return uint32_t(value);
}

/* One thread's elements of a block. A thread past the row's end has none, but helps to fold. */
struct share {
    int count;
    unsigned thread; /* in its block */
    size_t at, from;
    uint32_t *planes;
    size_t plane_words;
    philox2x32_ctr_t random;

    GWI_ON_DEVICE uint32_t &header(int plane) const {
        return planes[plane * plane_words];
    }

    GWI_ON_DEVICE uint32_t load_codes(int plane) const {
        return count ? planes[plane * plane_words + 1 + thread] : 0;
    }

    GWI_ON_DEVICE void store(int plane, uint32_t new_header, uint32_t codes) const {
        if (!thread)
            header(plane) = new_header;
        if (count)
            planes[plane * plane_words + 1 + thread] = codes & ~0U >> 8 * (VLEN - count);
    }

    GWI_ON_DEVICE uint32_t random_of(int plane, int i) const {
        return random.v[plane % 2] + (thread * VLEN + i) % GWI_DITHERS * GWI_WEYL_STEP;
    }

    template <class T> GWI_ON_DEVICE pack<T, VLEN> load(const void *base, size_t first) const {
        const T *address = static_cast<const T *>(base) + first;
        if (count == VLEN && starts_pack<T>(address))
            return load_pack<VLEN, T>(address, 0);
        pack<T, VLEN> values = {};
#pragma unroll
        for (int i = 0; i < VLEN; i++)
            if (i < count)
                values.item[i] = address[i];
        return values;
    }

    template <class T> GWI_ON_DEVICE void store(void *base, const pack<T, VLEN> &values) const {
        T *address = static_cast<T *>(base) + at;
        if (count == VLEN && starts_pack<T>(address))
            return store_pack(address, 0, values);
#pragma unroll
        for (int i = 0; i < VLEN; i++)
            if (i < count)
                address[i] = values.item[i];
    }
};

GWI_ON_DEVICE share share_of(const gwi_device_part &part, size_t number, int64_t step) {
    const size_t row_packs = gwi_device_row_packs(&part),
                 row = part.rows == 1 ? 0 : number / row_packs,
                 column = (number - row * row_packs) * VLEN,
                 start = column - column % GWI_PACKED_BLOCK,
                 own = part.indices ? size_t(part.indices[row]) - part.first_row : 0,
                 left = part.width - start;
    const size_t natural = gwi_natural_row(part.order, part.place, part.first_row, own);
    const size_t words = (own * gwi_plane_bytes(part.width) + gwi_plane_bytes(start)) / 4;
    return {column >= part.width         ? 0
            : part.width - column < VLEN ? int(part.width - column)
                                         : VLEN,
            unsigned(number % BLOCK_THREADS),
            own * part.width + column,
            row * part.width + column,
            static_cast<uint32_t *>(part.packed) + words * part.planes,
            gwi_plane_bytes(left < GWI_PACKED_BLOCK ? left : size_t(GWI_PACKED_BLOCK)) / 4,
            gwi_block_randomness(step, (part.indices ? natural * part.width : natural) + start)};
}

GWI_ON_DEVICE uint32_t code_at(uint32_t codes, int i, bool is_signed) {
    return is_signed ? uint32_t(int8_t(codes >> 8 * i)) : codes >> 8 * i & 0xff;
}

template <class Weight>
GWI_ON_DEVICE uint32_t sum_of(const share &mine, const pack<Weight, VLEN> &weights) {
    int32_t sum = 0;
#pragma unroll
    for (int i = 0; i < VLEN; i++)
        sum += i < mine.count ? weights.item[i].bits : 0;
    return fold<added>(sum);
}

GWI_ON_DEVICE void store_moments(const share &mine, int plane, bool is_signed,
                                 const pack<float, VLEN> &moments) {
    int32_t low = INT32_MAX, high = 0;
#pragma unroll
    for (int i = 0; i < VLEN; i++) {
        const uint32_t magnitude = i < mine.count ? size_of_moment(moments.item[i], is_signed) : 0;
        low = least(low, int32_t(magnitude + GWI_ZEROS_LAST));
        high = greatest(high, int32_t(magnitude));
    }
    const uint32_t all_low = fold<least>(low),
                   header = gwi_moment_header(all_low, fold<greatest>(high), is_signed);
    uint32_t codes = 0;
#pragma unroll
    for (int i = 0; i < VLEN; i++)
        codes |= (encode_moment(moments.item[i], header, is_signed,
                                moment_dither(header, mine.random_of(plane, i))) &
                  0xff)
                 << 8 * i;
    mine.store(plane, header, codes);
}

template <class Weight, class Gradient>
GWI_ON_DEVICE void advance(const gwi_device_part &part, const terms_in<float> &terms,
                           const share &mine) {
    constexpr int first = sizeof(Weight) == 2;
    constexpr gw_dtype dtype = std::is_same_v<Weight, fp16> ? GW_FLOAT16 : GW_BFLOAT16;
    const int arrays = part.formula.arrays;
    pack<Weight, VLEN> weights = mine.load<Weight>(part.weights, mine.at);
    const pack<Gradient, VLEN> gradient = mine.load<Gradient>(part.gradient, mine.from);
    uint32_t headers[first + GWI_MOST_MOMENTS] = {}, codes[first + GWI_MOST_MOMENTS] = {};
#pragma unroll
    for (int plane = 0; plane < first + GWI_MOST_MOMENTS; plane++)
        if (plane < first + arrays) {
            headers[plane] = mine.header(plane);
            codes[plane] = mine.load_codes(plane);
        }
    __syncwarp(block_mask()); /* a shuffle does not order these reads before a header's write */
    [[maybe_unused]] uint32_t sum = 0, residuals = 0;
    if constexpr (first) {
        sum = sum_of(mine, weights);
        codes[0] = gwi_keeps_residuals(headers[0], sum) ? codes[0] : 0;
    }

    pack<float, VLEN> moments[GWI_MOST_MOMENTS];
#pragma unroll
    for (int i = 0; i < VLEN; i++) {
        float weight, state[GWI_MOST_ARRAYS] = {};
        if constexpr (first)
            weight = decode_master(dtype, weights.item[i].bits, code_at(codes[0], i, true));
        else
            weight = weights.item[i];
#pragma unroll
        for (int array = 0; array < GWI_MOST_MOMENTS; array++)
            state[array] = decode_moment(code_at(codes[first + array], i, array == 0),
                                         headers[first + array], array == 0);
        const float given = rule::effective_of(&terms.constants, terms.gradient_factor, weight,
                                               widen(gradient.item[i]));
        weight =
            narrow<float>(rule::advance_of(part.formula, &terms.constants, weight, given, state));
        const bool is_lost = overflows(state[0]) || overflows(state[1]);
#pragma unroll
        for (int array = 0; array < GWI_MOST_MOMENTS; array++)
            moments[array].item[i] = is_lost ? 0 : state[array];
        if constexpr (first) {
            uint32_t residual;
            weights.item[i].bits = uint16_t(encode_master(
                dtype, weight, master_dither(dtype, mine.random_of(0, i)), &residual));
            residuals |= (residual & 0xff) << 8 * i;
        } else {
            weights.item[i] = weight;
        }
    }

    mine.store(part.weights, weights);
    if constexpr (first)
        mine.store(0, gwi_master_header(headers[0], sum, sum_of(mine, weights)), residuals);
#pragma unroll
    for (int array = 0; array < GWI_MOST_MOMENTS; array++)
        if (array < arrays)
            store_moments(mine, first + array, array == 0, moments[array]);
}

__global__ void __launch_bounds__(STEP_THREADS, 3) update_packed_tiles(const gwi_device_step step) {
    const size_t found = find_part<&gwi_device_part::first_tile>(step, blockIdx.x);
    const gwi_device_part &part = step.parts[found];
    if (step.outcome->decision.skipped || !part.packed)
        return;
    const auto &terms = reinterpret_cast<const terms_in<float> &>(step.terms[found]);
    const size_t start = (blockIdx.x - part.first_tile) * GWI_TILE_PACKS,
                 packs = part.rows * gwi_device_row_packs(&part);
    const bool widened = part.gradient_dtype != part.dtype;
#pragma unroll 1
    for (size_t next = start + threadIdx.x; next < start + GWI_TILE_PACKS && next < packs;
         next += STEP_THREADS) {
        const share mine = share_of(part, next, step.steps[part.index]);
        if (part.dtype == GW_FLOAT32)
            advance<float, float>(part, terms, mine);
        else if (part.dtype == GW_FLOAT16)
            (widened ? advance<fp16, float>(part, terms, mine)
                     : advance<fp16, fp16>(part, terms, mine));
        else
            (widened ? advance<bf16, float>(part, terms, mine)
                     : advance<bf16, bf16>(part, terms, mine));
    }
}

} // namespace

gw_status update_packed(gwi_stream stream, const gwi_device_step *step) {
    return launch<update_packed_tiles>(stream, step->packed ? step->tiles : 0, STEP_THREADS, *step);
}

} // namespace gwi
