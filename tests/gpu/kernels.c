/* The module's kernels that move and reduce, on random bits, at every alignment. */
#include "tests/gpu/gpu.h"
#include "tests/support/suite.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The same bytes on the host, where the expected result is worked out, and on GPU 0. */
typedef struct {
    gw_tensor *on_host, *on_gpu;
    char *host, *gpu;
} twins;

static twins random_bytes(uint64_t *state, int64_t bytes) {
    gw_tensor *tensor = tensor_zeros(GW_UINT64, INTS(bytes / 8 + 1));
    uint64_t *words = tensor_data(tensor);
    for (int64_t i = 0; i <= bytes / 8; i++, ++*state) /* some tiny numbers and zeros too */
        words[i] = mix(*state, 1) & (i % 5 ? UINT64_MAX : 0x800000ff800000ff);
    gw_tensor *copy = gpu_copy_of(tensor, 0);
    return (twins){tensor, copy, (char *)words, tensor_data(copy)};
}

static void expect_alike(gwi_stream stream, twins both) {
    gpu_finish(stream);
    gw_tensor *got = host_copy_of(both.on_gpu);
    EXPECT_BITS(GW_UINT64, tensor_data(got), both.host, tensor_info(got).elements);
    RELEASE(got, both.on_host, both.on_gpu);
}

TEST(reductions_have_the_bits_of_the_cpu) {
    const gwi_kernels *cpu[GWI_MAX_KERNEL_TABLES];
    gwi_kernels_list(cpu);
    const gwi_stream stream = gpu_stream(0);
    uint64_t state = 1;
    for (int round = 0; round < 13 * 3 * 4; round++) {
        const gw_dtype dtype = 1 + round % 13;
        const int64_t count = 1 + random_below(&state, 3000), size = (int64_t)dtype_bytes(dtype);
        const int64_t pitch = (count + 15) / 16 * 16 * size + (round / 39 % 2) * size;
        const twins memory = random_bytes(&state, 6 * pitch);
        void *host[6], *gpu[6];
        for (int i = 0; i < 6; i++) {
            host[i] = memory.host + i * pitch;
            gpu[i] = memory.gpu + i * pitch;
        }
        gwi_reduce_job job = {dtype,   (gw_reduction[]){GW_SUM, GW_MIN, GW_MAX}[round / 13 % 3],
                              1.0 / 3, 1 + (int)random_below(&state, 5),
                              2,       (const void **)gpu,
                              NULL};
        expect_note("dtype %d, reduction %d, %d sources", dtype, job.reduction, job.source_count);
        job.targets = gpu + job.source_count - 1;
        OK(gpu_ops()->reduce(stream, &job, (size_t)count));
        job.sources = (const void **)host;
        job.targets = host + job.source_count - 1;
        cpu[0]->reduce(&job, 0, (size_t)count);
        expect_alike(stream, memory);
    }
}

enum { BAGS = 9, ENTRIES = 30, WIDEST = 104, PITCH = 8 * WIDEST + 16 };

/* All that a job of bags reads or writes. Its rows are a little further apart than they are long.
 */
typedef struct {
    char rows[ENTRIES * PITCH], output[ENTRIES * PITCH], gradient[BAGS * PITCH],
        winners[BAGS * PITCH];
    const void *row_list[ENTRIES];
    void *output_list[BAGS];
    double scales[ENTRIES];
    uint32_t starts[BAGS + 1];
} bag_memory;

/* Writes the lists into `host`, for a job whose memory is at `base`. */
static gwi_bag_job aim_bags(gwi_bag_job job, bag_memory *host, bag_memory *base, uint64_t state) {
    const size_t shift = job.is_aligned ? 0 : 8;
    const bool is_renorm = job.kind == GWI_BAG_RENORM;
    host->starts[0] = 0;
    for (int bag = 0; bag < BAGS; bag++) {
        host->starts[bag + 1] = host->starts[bag] + (is_renorm ? 1 : random_below(&state, 4));
        host->output_list[bag] = base->output + (BAGS - bag) * PITCH + shift;
    }
    for (int i = 0; i < ENTRIES; i++) {
        const int64_t row = is_renorm ? i : random_below(&state, 8);
        host->row_list[i] =
            job.kind == GWI_BAG_DOTS && !row ? NULL : base->rows + row * PITCH + shift;
        host->scales[i] = (double)random_below(&state, 9) / 3 - 1;
    }
    for (size_t i = 0; i < BAGS * job.sum.width; i++)
        element_set(job.sum.input_dtype == GW_FLOAT64 ? GW_FLOAT64 : GW_FLOAT32, host->winners,
                    (int64_t)i, (double)random_below(&state, 3));
    job.sum.rows = base->row_list;
    job.sum.starts = base->starts;
    job.sum.output = base->output + shift;
    job.sum.scales = job.kind == GWI_BAG_SUM && random_below(&state, 2) ? base->scales : NULL;
    job.sum.outputs = job.kind == GWI_BAG_SUM && random_below(&state, 2) ? base->output_list : NULL;
    job.gradient = base->gradient;
    job.winners = base->winners;
    return job;
}

static void check_bags(gwi_stream stream, gwi_bag_job job, bool is_tame, uint64_t *state) {
    const gwi_kernels *cpu[GWI_MAX_KERNEL_TABLES];
    gwi_kernels_list(cpu);
    const twins memory = random_bytes(state, sizeof(bag_memory));
    bag_memory *host = (bag_memory *)memory.host, *gpu = (bag_memory *)memory.gpu;
    const gw_dtype input = job.sum.input_dtype, output = job.sum.output_dtype;
    if (is_tame) { /* among random bits, one huge term hides the order of a sum */
        pattern_fill(input, *state, 0, 0, (int64_t)(sizeof host->rows / dtype_bytes(input)),
                     host->rows);
        pattern_fill(output, *state, 1, 0, (int64_t)(sizeof host->gradient / dtype_bytes(output)),
                     host->gradient);
    }
    const gwi_bag_job on_gpu = aim_bags(job, host, gpu, *state);
    OK(gw_tensor_copy(memory.on_host, memory.on_gpu, stream.handle));
    OK(gpu_ops()->bags(stream, &on_gpu, BAGS));
    const gwi_bag_job on_host = aim_bags(job, host, host, *state);
    cpu[0]->bags(&on_host, 0, BAGS);
    gpu_finish(stream);
    gw_tensor *got = host_copy_of(memory.on_gpu);
    EXPECT_BITS(GW_UINT64, tensor_data(got), host, offsetof(bag_memory, row_list) / 8);
    RELEASE(got, memory.on_host, memory.on_gpu);
}

TEST(bags_have_the_bits_of_the_cpu) {
    static const gw_dtype pairs[][2] = {{GW_FLOAT64, GW_FLOAT64}, {GW_FLOAT32, GW_FLOAT32},
                                        {GW_FLOAT16, GW_FLOAT16}, {GW_BFLOAT16, GW_BFLOAT16},
                                        {GW_FLOAT32, GW_FLOAT16}, {GW_FLOAT32, GW_BFLOAT16},
                                        {GW_FLOAT16, GW_FLOAT32}, {GW_BFLOAT16, GW_FLOAT32}};
    static const int pair_counts[] = {[GWI_BAG_SUM] = 8,
                                      [GWI_BAG_MAX] = 6,
                                      [GWI_BAG_MAX_GRADIENT] = 4,
                                      [GWI_BAG_DOTS] = 6,
                                      [GWI_BAG_RENORM] = 4};
    static const size_t widths[] = {1, 3, 17, 64, 100, WIDEST};
    const gwi_stream stream = gpu_stream(0);
    uint64_t state = 4;
    for (int kind = 0; kind < COUNT(pair_counts); kind++)
        for (int round = 0; round < pair_counts[kind] * COUNT(widths); round++) {
            const gw_dtype *pair = pairs[round / COUNT(widths)];
            const gwi_bag_job job = {
                kind,
                {pair[0], pair[1], 1.0 / 3, .width = widths[round % COUNT(widths)]},
                .max_norm = 100,
                .norm_type = (double[]){1, 2, INFINITY}[random_below(&state, 3)],
                .is_aligned = random_below(&state, 3) != 0};
            expect_note("kind %d, dtype %d to %d, width %zu", kind, pair[0], pair[1],
                        job.sum.width);
            check_bags(stream, job, round % 5 < 3, &state);
        }
}

static void convert_real(const gwi_convert_job *job, const void *source, void *target, int64_t at) {
    const double value = source ? element_get(job->source_dtype, source, at) : 0;
    const double old = element_get(job->target_dtype, target, at);
    double result = job->accumulate ? old + value * job->scale : value * job->scale;
    if (job->source_dtype != GW_FLOAT64 && job->target_dtype != GW_FLOAT64) {
        const float product = (float)value * (float)job->scale;
        result = job->accumulate ? (float)old + product : product;
    }
    element_set(job->target_dtype, target, at, isnan(result) ? NAN : result);
}

static void convert_integer(const gwi_convert_job *job, const void *source, void *target,
                            int64_t at) {
    const size_t unused = 64 - 8 * dtype_bytes(job->source_dtype);
    const size_t size = dtype_bytes(job->target_dtype);
    uint64_t value = source ? element_bits(job->source_dtype, source, at) : 0;
    const uint64_t old = job->accumulate ? element_bits(job->target_dtype, target, at) : 0;
    if (job->source_dtype < GW_UINT8)
        value = (uint64_t)((int64_t)(value << unused) >> unused);
    if (job->source_dtype == GW_BOOL)
        value = value != 0;
    value = job->target_dtype == GW_BOOL ? value || old : value + old;
    memcpy((char *)target + (size_t)at * size, &value, size);
}

static void convert_on_host(const gwi_convert_job *job, const void *source, void *target,
                            int64_t count) {
    const bool real = dtype_is_float(job->source_dtype);
    if (job->source_dtype == job->target_dtype && !job->accumulate && (!real || job->scale == 1)) {
        const size_t bytes = (size_t)count * dtype_bytes(job->source_dtype);
        (void)(source ? memcpy(target, source, bytes) : memset(target, 0, bytes));
        return;
    }
    for (int64_t at = 0; at < count; at++)
        (real ? convert_real : convert_integer)(job, source, target, at);
}

static void check_conversion(gwi_stream stream, gwi_convert_job job, uint64_t *state) {
    enum { MOST = 300, LONGEST = 20000, ROOM = 8 * (2 * LONGEST + 64 * MOST) };
    expect_note("dtype %d to %d, scale %g, accumulate %d", job.source_dtype, job.target_dtype,
                job.scale, job.accumulate);
    const twins from = random_bytes(state, ROOM), to = random_bytes(state, ROOM);
    gwi_transfer_span spans[MOST];
    size_t place = 0;
    for (size_t i = 0; i < job.count; i++) {
        const int64_t count = random_below(state, i < 2 ? LONGEST : 40);
        const size_t read = place * dtype_bytes(job.source_dtype);
        const size_t written = place * dtype_bytes(job.target_dtype);
        const bool zeros = i % 7 == 3;
        spans[i] =
            (gwi_transfer_span){zeros ? NULL : from.gpu + read, to.gpu + written, (size_t)count};
        convert_on_host(&job, zeros ? NULL : from.host + read, to.host + written, count);
        place = (place + (size_t)count + 15) / 16 * 16 + (i % 2 == 0);
    }
    job.spans = spans;
    OK(gpu_ops()->convert(stream, &job));
    memset(spans, 0xff, sizeof spans);
    expect_alike(stream, to);
    expect_alike(stream, from);
}

TEST(conversions_round_once_and_touch_only_their_spans) {
    const gwi_stream stream = gpu_stream(0);
    uint64_t state = 2;
    for (gw_dtype from = GW_FLOAT64; from <= GW_BOOL; from++)
        for (gw_dtype to = GW_FLOAT64; to <= GW_BOOL; to++) {
            if (dtype_is_float(from) != dtype_is_float(to)) {
                FAILS(gpu_ops()->convert(stream, &(gwi_convert_job){from, to, 1, false, 0, NULL}),
                      GW_ERROR_UNSUPPORTED, "convert");
                continue;
            }
            check_conversion(stream, (gwi_convert_job){from, to, 1, false, 300, NULL}, &state);
            check_conversion(stream, (gwi_convert_job){from, to, 0.3, (from + to) % 2, 9, NULL},
                             &state);
        }
}

TEST(a_double_is_not_rounded_twice_on_its_way_to_16_bits) {
    const gwi_stream stream = gpu_stream(0);
    gw_tensor *from = gpu_take(
        vector_of(GW_FLOAT64, VALUES(1 + 0x1p-8 + 0x1p-40, 1 + 0x3p-8 - 0x1p-40, -1e300)), 0);
    gw_tensor *to = gpu_take(tensor_zeros(GW_BFLOAT16, INTS(3)), 0);
    const gwi_transfer_span span = {tensor_data(from), tensor_data(to), 3};
    OK(gpu_ops()->convert(stream, &(gwi_convert_job){GW_FLOAT64, GW_BFLOAT16, 1, false, 1, &span}));
    gpu_finish(stream);
    EXPECT_GPU_DENSE(to, VALUES(1 + 0x1p-7, 1 + 0x1p-7, -INFINITY));
    RELEASE(from, to);
}

TEST(gathers_follow_any_strides) {
    enum { REACH = 8 * 4 * 8 * 512 };
    const gwi_stream stream = gpu_stream(0);
    uint64_t state = 3;
    for (int round = 0; round < 100; round++) {
        int64_t shape[4], strides[4], count = 1;
        const int dimensions = (int)random_below(&state, 5);
        const int64_t size = 1 << round % 4;
        for (int d = dimensions - 1; d >= 0; count *= shape[d--]) {
            shape[d] = (int64_t[]){0, 1, 2, 3, 4, 4, 8, 8, 8}[random_below(&state, 9)];
            strides[d] = random_below(&state, 2) ? count : random_below(&state, 65) - 32;
        }
        expect_note("round %d", round);
        const twins from = random_bytes(&state, 2 * REACH), to = random_bytes(&state, count * size);
        for (int64_t at = 0; at < count; at++) {
            int64_t offset = 0, rest = at;
            for (int d = dimensions - 1; d >= 0; rest /= shape[d--])
                offset += rest % shape[d] * strides[d];
            memcpy(to.host + at * size, from.host + REACH + offset * size, (size_t)size);
        }
        OK(gpu_ops()->gather(stream, &(gwi_gather_job){(size_t)size, dimensions, shape, strides,
                                                       from.gpu + REACH, to.gpu}));
        expect_alike(stream, to);
        RELEASE(from.on_host, from.on_gpu);
    }
}
