#include "tests/kernels/checks.h"

#include "core/base/dtype.h"
#include "kernels/kernels.h"
#include "kernels/packed.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ARRAYS = 6, BYTES = 1152, LONGEST = 66, ALIGNMENTS = 16 };

/* A kernel runs on `live`. Bytes that no check accounts for are guards, and must stay as they were.
 */
static _Alignas(64) unsigned char before[ARRAYS][BYTES], live[ARRAYS][BYTES], scalar[ARRAYS][BYTES];
static uint64_t seed = 1, digest;
static char trial[100];

static void require(bool condition, const char *what) {
    if (condition)
        return;
    fprintf(stderr, "%s: wrong %s\n", trial, what);
    exit(1);
}

static uint64_t draw(void) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

static const struct {
    int fraction, exponent;
} formats[] = {[GW_FLOAT64] = {52, 11},
               [GW_FLOAT32] = {23, 8},
               [GW_FLOAT16] = {10, 5},
               [GW_BFLOAT16] = {7, 8}};

static uint64_t bits_at(gw_dtype dtype, const void *base, size_t i) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)base + i * gwi_dtype_size(dtype), gwi_dtype_size(dtype));
    return bits;
}

static double decode(gw_dtype dtype, uint64_t bits) {
    const int f = formats[dtype].fraction, top = (1 << formats[dtype].exponent) - 1,
              e = (int)(bits >> f) & top;
    const double fraction = (double)(bits & ((1ULL << f) - 1));
    const double size = e == top
                            ? (fraction ? NAN : INFINITY)
                            : ldexp(fraction + (e ? ldexp(1, f) : 0), (e ? e : 1) - top / 2 - f);
    return bits >> (f + formats[dtype].exponent) ? -size : size;
}

static double value_at(gw_dtype dtype, const void *base, size_t i) {
    return decode(dtype, bits_at(dtype, base, i));
}

/* Ordinary values lie between 1/4 and 4 in size. Extreme ones have the outermost exponents. */
static void *fill(int array, gw_dtype dtype, size_t offset, bool extreme, bool positive) {
    const size_t size = gwi_dtype_size(dtype);
    for (size_t at = 0; at < BYTES; at += size) {
        uint64_t bits = draw();
        if (gwi_dtype_is_float(dtype)) {
            const uint64_t f = formats[dtype].fraction, top = (1U << formats[dtype].exponent) - 1;
            const uint64_t e = ((extreme && draw() % 2 ? 0 : top / 2) + draw() % 4 - 2) & top;
            bits = (bits % 8 ? bits >> (64 - f) : 0) | e << f |
                   (positive ? 0 : (bits >> 3 & 1) << (8 * size - 1));
        } else if (dtype == GW_BOOL)
            bits &= 0x81;
        memcpy(&before[array][at], &bits, size);
    }
    return &live[array][offset * size];
}

static const void *old(const void *pointer) {
    return (const unsigned char *)before + ((const unsigned char *)pointer - (unsigned char *)live);
}

/* One of them is set. */
typedef struct {
    const gwi_reduce_job *reduce;
    const gwi_row_sum_job *rows;
    const gwi_bag_job *bags;
    const gwi_update_job *update;
} any_job;

/* Runs each table, also under a caller's odd floating-point mode, and compares all bits. */
static void run(any_job job, size_t begin, size_t end) {
    const gwi_kernels *tables[GWI_MAX_KERNEL_TABLES];
    for (int i = 0, count = gwi_kernels_list(tables); i < 2 * count; i++) {
        memcpy(live, before, sizeof live);
        if (i % 2) {
            fesetround(FE_UPWARD);
#if defined(__x86_64__)
            __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
            uint64_t control;
            __asm__ volatile("mrs %0, fpcr; orr %0, %0, #0x1000000; msr fpcr, %0" : "=r"(control));
#endif
        }
        if (job.reduce)
            tables[i / 2]->reduce(job.reduce, begin, end);
        else if (job.rows)
            tables[i / 2]->sum_rows(job.rows, begin, end);
        else if (job.bags)
            tables[i / 2]->bags(job.bags, begin, end);
        else
            tables[i / 2]->update(job.update, begin, end);
        require(fegetround() == (i % 2 ? FE_UPWARD : FE_TONEAREST), "mode afterwards");
        fesetenv(FE_DFL_ENV);
        if (i == 0)
            memcpy(scalar, live, sizeof live);
        require(memcmp(scalar, live, sizeof live) == 0, tables[i / 2]->name);
    }
    for (size_t i = 0; i < sizeof live / 8; i++)
        digest = (digest ^ digest >> 29 ^ bits_at(GW_UINT64, live, i)) * 0x100000001b3;
}

/* Accounts for an output element. Unless `extreme`, it must be `wanted` within rounding. */
static void settle(gw_dtype dtype, void *base, size_t i, double wanted, bool extreme) {
    if (!extreme) {
        const double rounding = ldexp(fabs(wanted), -1 - formats[dtype].fraction);
        require(fabs(value_at(dtype, base, i) - wanted) <=
                    rounding + (dtype == GW_FLOAT64 ? 1e-14 : 4e-6),
                "value");
    }
    char *element = (char *)base + i * gwi_dtype_size(dtype);
    memcpy(element, old(element), gwi_dtype_size(dtype));
}

/* Every length at every alignment. The other choices of a trial are drawn. */
static uint64_t each_trial(void (*body)(gw_dtype, size_t, size_t, bool), gw_dtype last) {
    for (gw_dtype dtype = GW_FLOAT64; dtype <= last; dtype++)
        for (size_t length = 0; length <= LONGEST; length++)
            for (size_t offset = 0; offset < ALIGNMENTS; offset++) {
                snprintf(trial, sizeof trial, "%s, length %zu, offset %zu", gwi_dtype_name(dtype),
                         length, offset);
                body(dtype, length, offset, draw() % 2);
                require(memcmp(live, before, sizeof live) == 0, "guard bytes");
            }
    return digest;
}

static uint64_t integer_reference(const gwi_reduce_job *job, size_t i) {
    const int spare = 64 - 8 * (int)gwi_dtype_size(job->dtype);
    const uint64_t sign = job->dtype <= GW_INT64 ? 1ULL << (63 - spare) : 0;
    uint64_t total = 0;
    for (int s = 0; s < job->source_count; s++) {
        const uint64_t next = bits_at(job->dtype, old(job->sources[s]), i);
        if (job->reduction == GW_SUM)
            total += next;
        else if (!s || ((next ^ sign) < (total ^ sign)) == (job->reduction == GW_MIN))
            total = next;
    }
    return job->dtype == GW_BOOL ? total != 0 : total << spare >> spare;
}

static double real_reference(const gwi_reduce_job *job, size_t i) {
    double total = job->reduction == GW_SUM ? 0 : value_at(job->dtype, old(job->sources[0]), i);
    for (int s = 0; s < job->source_count; s++) {
        const double next = value_at(job->dtype, old(job->sources[s]), i);
        total = job->reduction == GW_SUM ? total + next * job->scale
                : isnan(next) || (job->reduction == GW_MIN ? next < total : next > total) ? next
                                                                                          : total;
    }
    return total;
}

static void reduce_trial(gw_dtype dtype, size_t length, size_t offset, bool extreme) {
    void *arrays[4];
    for (int i = 0; i < 4; i++)
        arrays[i] = fill(i, dtype, offset + i, extreme, false);
    const gw_reduction reductions[] = {GW_SUM, GW_SUM, GW_MIN, GW_MAX};
    const uint64_t choice = draw();
    const gwi_reduce_job job = {dtype,
                                reductions[choice % 4],
                                1.0 / 3,
                                1 + (int)(choice / 8 % 3),
                                1 + (int)(choice / 4 % 2),
                                (const void *[]){arrays[0], arrays[1], arrays[2]},
                                (void *[]){arrays[3], arrays[0]}};
    run((any_job){.reduce = &job}, 1, 1 + length);
    for (size_t i = 1; i <= length; i++)
        for (int t = 0; t < job.target_count; t++) {
            const bool real = gwi_dtype_is_float(dtype);
            const double wanted = real ? real_reference(&job, i) : 0;
            if (!real)
                require(bits_at(dtype, job.targets[t], i) == integer_reference(&job, i), "integer");
            else if (job.reduction != GW_SUM)
                require(isnan(wanted) ? isnan(value_at(dtype, job.targets[t], i))
                                      : value_at(dtype, job.targets[t], i) == wanted,
                        "minimum or maximum");
            settle(dtype, job.targets[t], i, wanted, extreme || !real);
        }
}

/* Cut anywhere, a sum has the bits of the whole. */
static void sum_on_trial(gw_dtype dtype, size_t length, size_t offset, bool extreme) {
    const void *sources[3];
    for (int i = 0; i < 3; i++)
        sources[i] = fill(i, dtype, offset + i, extreme, false);
    void *whole = fill(3, dtype, offset, false, false),
         *joined = fill(4, dtype, offset, false, false);
    void *partial = fill(5, gwi_dtype_widened(dtype), offset, false, false);
    const int cut = 1 + (int)(draw() % 2);
    const gwi_partial_sum_job parts[] = {
        {{dtype, GW_SUM, 1.0 / 3, cut, 1, sources, &partial}, NULL, false},
        {{dtype, GW_SUM, 1.0 / 3, 3 - cut, 1, sources + cut, &joined}, partial, true}};
    const gwi_kernels *tables[GWI_MAX_KERNEL_TABLES];
    for (int t = gwi_kernels_list(tables); t-- > 0;) {
        memcpy(live, before, sizeof live);
        tables[0]->reduce(&(gwi_reduce_job){dtype, GW_SUM, 1.0 / 3, 3, 1, sources, &whole}, 0,
                          length);
        tables[t]->sum_on(&parts[0], 0, length);
        tables[t]->sum_on(&parts[1], 0, length);
        for (size_t i = 0; i < length; i++) {
            require(bits_at(dtype, joined, i) == bits_at(dtype, whole, i), tables[t]->name);
            settle(dtype, whole, i, 0, true);
            settle(dtype, joined, i, 0, true);
            settle(gwi_dtype_widened(dtype), partial, i, 0, true);
        }
        require(memcmp(live, before, sizeof live) == 0, "guard bytes");
    }
}

static void rows_trial(gw_dtype dtype, size_t width, size_t offset, bool extreme) {
    const uint64_t choice = draw() % 3;
    const gw_dtype input = choice == 1 ? gwi_dtype_widened(dtype) : dtype,
                   output = choice == 2 ? gwi_dtype_widened(dtype) : dtype;
    /* Rows that lie end to end can be scattered. The third is an output row by itself. */
    const bool scatters = output == gwi_dtype_widened(output) && width <= 32 && draw() % 2;
    const void *rows[4];
    for (int i = 0; i < 4; i++)
        rows[i] = fill(i, input, offset + i, extreme, false);
    const char *block = rows[0];
    for (size_t i = 0; i < 4 && scatters; i++)
        rows[i] = block + (i < 2 ? i : 5 - i) * width * gwi_dtype_size(input);
    const uint32_t targets[] = {GWI_FIRST_ADDEND, 0,
                                1 << GWI_TARGET_SHIFT | GWI_FIRST_ADDEND | GWI_LAST_ADDEND,
                                GWI_LAST_ADDEND};
    const gwi_row_sum_job job = {.input_dtype = input,
                                 .output_dtype = output,
                                 .scale = 1.0 / 3,
                                 .width = width,
                                 .rows = rows,
                                 .starts = (uint32_t[]){0, 3, 4},
                                 .output = fill(4, output, offset % 8, false, false),
                                 .nontemporal = draw() % 4,
                                 .targets = scatters ? targets : NULL,
                                 .input = block};
    run((any_job){.rows = &job}, 0, scatters ? 4 : 2);
    for (size_t i = 0; i < 2 * width; i++) {
        double sum = 0;
        for (size_t r = job.starts[i / width]; r < job.starts[i / width + 1]; r++)
            sum += value_at(input, rows[r], i % width) / 3;
        settle(output, job.output, i, sum, extreme);
    }
}

/* Arrays 0 to 2 are rows. The first of the two bags repeats one, and the second may be empty. */
static gwi_bag_job draw_bags(gwi_bag_kind kind, gw_dtype dtype, size_t width, size_t offset,
                             bool extreme) {
    static const void *rows[5];
    static uint32_t starts[3] = {0, 4};
    const gw_dtype input = draw() % 2 ? gwi_dtype_widened(dtype) : dtype;
    for (int i = 0; i < 3; i++)
        rows[i] = fill(i, input, offset + i, extreme, false);
    rows[3] = rows[1];
    rows[4] = rows[2];
    starts[2] = 4 + draw() % 2;
    return (gwi_bag_job){kind, .sum = {input, dtype, 1, width, rows, starts,
                                       .output = fill(3, dtype, offset % 8, false, false)}};
}

static void scaled_sum_trial(gw_dtype dtype, size_t width, size_t offset, bool extreme) {
    static const double scales[] = {1.0 / 3, -1, 0, 0.7, 1};
    gwi_bag_job job = draw_bags(GWI_BAG_SUM, dtype, width, offset, extreme);
    gwi_row_sum_job *sum = &job.sum;
    if (sum->input_dtype == dtype && draw() % 2)
        sum->output_dtype = gwi_dtype_widened(dtype);
    void *outputs[] = {fill(5, sum->output_dtype, offset, false, false),
                       fill(4, sum->output_dtype, 1, false, false)};
    sum->scales = draw() % 4 ? scales : NULL;
    sum->outputs = draw() % 2 ? outputs : NULL;
    sum->output = sum->outputs ? NULL : fill(3, sum->output_dtype, offset % 8, false, false);
    run((any_job){.bags = &job}, 0, 2);
    for (size_t bag = 0; bag < 2; bag++)
        for (size_t i = 0; i < width; i++) {
            double total = 0;
            for (size_t r = sum->starts[bag]; r < sum->starts[bag + 1]; r++)
                total +=
                    value_at(sum->input_dtype, sum->rows[r], i) * (sum->scales ? scales[r] : 1);
            settle(sum->output_dtype, sum->outputs ? outputs[bag] : sum->output,
                   sum->outputs ? i : bag * width + i, total, extreme);
        }
}

static void max_trial(gw_dtype dtype, size_t width, size_t offset, bool extreme) {
    gwi_bag_job job = draw_bags(GWI_BAG_MAX, dtype, width, offset, extreme);
    const gwi_row_sum_job *sum = &job.sum;
    job.winners = fill(4, gwi_dtype_widened(dtype), 1, false, false);
    run((any_job){.bags = &job}, 0, 2);
    for (size_t bag = 0; bag < 2; bag++)
        for (size_t i = 0; i < width; i++) {
            double best = 0, winner = 0;
            for (size_t first = sum->starts[bag], r = first; r < sum->starts[bag + 1]; r++)
                if (r == first || value_at(sum->input_dtype, sum->rows[r], i) > best) {
                    best = value_at(sum->input_dtype, sum->rows[r], i);
                    winner = (double)(r - first);
                }
            settle(dtype, sum->output, bag * width + i, best, extreme);
            settle(gwi_dtype_widened(dtype), job.winners, bag * width + i, winner, false);
        }
}

/* The output has a row for each entry, so there is room for only two. */
static void max_gradient_trial(gw_dtype dtype, size_t width, size_t offset, bool extreme) {
    const gw_dtype wide = gwi_dtype_widened(dtype);
    const size_t bag = draw() % 2;
    const gwi_bag_job job = {GWI_BAG_MAX_GRADIENT,
                             {dtype, dtype, 1, width, NULL, (uint32_t[]){0, bag ? 0 : 2, 2},
                              .output = fill(0, dtype, offset % 8, false, false)},
                             fill(1, dtype, offset % 8, extreme, false),
                             .winners = fill(2, wide, 1, false, false)};
    for (size_t i = 0; i < 2 * width; i++) {
        const double winner = (double)(draw() % 2);
        memcpy((char *)old(job.winners) + i * gwi_dtype_size(wide),
               wide == GW_FLOAT64 ? (const void *)&winner : &(float){(float)winner},
               gwi_dtype_size(wide));
    }
    run((any_job){.bags = &job}, 0, 2);
    for (size_t entry = 0; entry < 2; entry++)
        for (size_t i = 0; i < width; i++) {
            const bool won = value_at(wide, job.winners, bag * width + i) == (double)entry;
            settle(dtype, job.sum.output, entry * width + i,
                   won ? value_at(dtype, job.gradient, bag * width + i) : 0, won && extreme);
        }
}

static void dots_trial(gw_dtype dtype, size_t width, size_t offset, bool extreme) {
    gwi_bag_job job = draw_bags(GWI_BAG_DOTS, dtype, width, offset, extreme);
    const gwi_row_sum_job *sum = &job.sum;
    const void *rows[] = {sum->rows[0], NULL, sum->rows[2], sum->rows[3], sum->rows[4]};
    job.sum.rows = rows;
    job.gradient = fill(4, dtype, offset % 8, extreme, false);
    run((any_job){.bags = &job}, 0, 2);
    for (size_t r = 0; r < sum->starts[2]; r++) {
        double dot = 0, size = 0;
        for (size_t i = 0; rows[r] && i < width; i++) {
            const double term = value_at(sum->input_dtype, rows[r], i) *
                                value_at(dtype, job.gradient, r / 4 * width + i);
            dot += term;
            size += fabs(term);
        }
        const double within = ldexp(fabs(dot), -1 - formats[dtype].fraction) +
                              size * (dtype == GW_FLOAT64 ? 1e-15 : 5e-7);
        require((extreme && rows[r]) || fabs(value_at(dtype, sum->output, r) - dot) <= within,
                "dot product");
        settle(dtype, sum->output, r, 0, true);
    }
}

/* Other powers go through the C library's pow(), whose last bit may differ between hosts. */
static void renorm_trial(gw_dtype dtype, size_t width, size_t offset, bool extreme) {
    const double p = (double[]){1, 2, INFINITY}[draw() % 3];
    void *rows[] = {fill(0, dtype, offset, extreme, false), fill(1, dtype, 1, extreme, false)};
    const gwi_bag_job job = {
        GWI_BAG_RENORM,
        .sum = {dtype, dtype, 1, width, (const void **)rows, .starts = (uint32_t[]){0, 1, 2}},
        .max_norm = isinf(p) ? 1.8 : pow(0.9 * (double)width, 1 / p), .norm_type = p};
    run((any_job){.bags = &job}, 0, 2);
    for (int r = 0; r < 2; r++) {
        double norm = 0;
        for (size_t i = 0; i < width; i++) {
            const double size = fabs(value_at(dtype, old(rows[r]), i));
            norm = p == 1 ? norm + size : p == 2 ? hypot(norm, size) : fmax(norm, size);
        }
        /* A row within the limit is left to the check of the guard bytes. */
        for (size_t i = 0; i < width && (extreme || norm > job.max_norm * (1 - 1e-12)); i++)
            settle(dtype, rows[r], i,
                   value_at(dtype, old(rows[r]), i) * job.max_norm / (norm + 1e-7),
                   extreme || norm < job.max_norm * (1 + 1e-12));
    }
}

/* One element by the formulas of docs/explanations/numerics.md. Returns its step's direction. */
static double follow(const gwi_update_job *job, double g, double row_mean, double *state) {
    const double blend = 0.9 * state[0] + 0.2 * g;
    switch (job->formula.body) {
    case GW_ADAM:
        state[0] = blend;
        state[1] = 0.95 * state[1] + 0.05 * g * g;
        state[2] = fmax(state[2], state[1]);
        return blend / (1.5 * sqrt(state[job->formula.arrays - 1]) + 0.01);
    case GW_SGD:
        if (!job->formula.arrays)
            return g;
        state[0] = blend;
        return job->coefficients.nesterov ? g + 0.9 * blend : blend;
    case GW_ADAGRAD:
    case GW_ROWWISE_ADAGRAD:
        state[0] += job->formula.body == GW_ADAGRAD ? g * g : row_mean;
        return g / (1.5 * sqrt(state[0]) + 0.01);
    case GW_LION:
        state[0] = 0.95 * state[0] + 0.05 * g;
        return fabs(blend) < 1e-6 ? NAN : copysign(1, blend); /* too close to call */
    default:
        return g;
    }
}

/* A master counts only if it rounds to its weight. */
static double old_weight(const gwi_update_job *job, size_t i) {
    const double weight = value_at(job->dtype, old(job->weights), i);
    if (gwi_dtype_widened(job->dtype) == job->dtype)
        return weight;
    const double master = value_at(GW_FLOAT32, old(job->master), i);
    const double unit =
        ldexp(1, ilogb(isnormal(master) ? master : 1) - formats[job->dtype].fraction);
    return nearbyint(master / unit) * unit == weight ? master : weight;
}

static double old_gradient(const gwi_update_job *job, size_t i, size_t from) {
    return -0.75 * value_at(job->gradient_dtype, job->gradient, from) +
           job->coefficients.decay * old_weight(job, i);
}

static void check_updated(const gwi_update_job *job, size_t row, size_t from, size_t length,
                          bool extreme) {
    const gw_dtype wide = gwi_dtype_widened(job->dtype);
    const size_t first = row * job->width;
    const int arrays = job->formula.arrays + (job->formula.body == GW_ROWWISE_ADAGRAD);
    double row_mean = 0;
    for (size_t j = 0; j < length; j++)
        row_mean += pow(old_gradient(job, first + j, from + j), 2) / (double)length;
    for (size_t j = 0; j < length; j++) {
        const size_t i = first + j, at = job->formula.body == GW_ROWWISE_ADAGRAD ? row : i;
        double state[GWI_MOST_ARRAYS] = {0}, weight = old_weight(job, i);
        for (int array = 0; array < arrays; array++)
            state[array] = value_at(wide, old(job->state[array]), at);
        const double direction = follow(job, old_gradient(job, i, from + j), row_mean, state);
        for (int array = 0; array < arrays && (job->formula.body != GW_ROWWISE_ADAGRAD || j == 0);
             array++) {
            const double size = fabs(value_at(wide, job->state[array], at));
            require(!(size > 0 && size < (wide == GW_FLOAT64 ? DBL_MIN : FLT_MIN)),
                    "denormal moment");
            settle(wide, job->state[array], at, state[array], extreme);
        }
        if (job->formula.body != GWI_REFRESH) {
            weight = 0.99 * weight - 0.1 * direction;
            settle(job->dtype, job->weights, i, weight, extreme || isnan(direction));
        }
        if (wide != job->dtype)
            settle(wide, job->master, i, weight, extreme || isnan(direction));
    }
}

static void update_trial(gw_dtype dtype, size_t length, size_t offset, bool extreme) {
    const gw_dtype wide = gwi_dtype_widened(dtype);
    static const gwi_formula formulas[] = {{GW_ADAM, 2}, {GW_ADAM, 3},    {GW_SGD, 0},
                                           {GW_SGD, 1},  {GW_ADAGRAD, 1}, {GW_ROWWISE_ADAGRAD, 0},
                                           {GW_LION, 1}, {GWI_REFRESH, 0}};
    const gwi_formula formula = formulas[offset % (sizeof formulas / sizeof *formulas)];
    const bool sparse = draw() % 2, by_rows = sparse || formula.body == GW_ROWWISE_ADAGRAD;
    gwi_update_job job = {.formula = formula,
                          .dtype = dtype,
                          .gradient_dtype = draw() % 2 ? dtype : wide,
                          .gradient_factor = -0.75,
                          .coefficients = {0.1 * (double)(draw() % 2), 0.99, 0.9, 0.2, 0.95, 1.5,
                                           0.01, 0.1, draw() % 2},
                          .indices = sparse ? (int64_t[]){8, 7, 8} : NULL,
                          .width = by_rows ? length : 1,
                          .first_row = 7};
    job.gradient = fill(0, job.gradient_dtype, draw() % 8, extreme, false);
    job.weights = fill(1, dtype, draw() % (dtype == GW_FLOAT64 ? 8 : 16), extreme, false);
    job.master = fill(2, wide, 1, extreme, false);
    for (int array = 0; array < GWI_MOST_ARRAYS; array++)
        job.state[array] =
            fill(3 + array, wide, 2 + (size_t)array, extreme,
                 array || formula.body == GW_ADAGRAD || formula.body == GW_ROWWISE_ADAGRAD);
    /* Drawn masters seldom round to their weights, so every other one is made to. */
    for (size_t i = 0; wide != dtype && !extreme && i < 2 * length; i += 2) {
        const float master = (float)(value_at(dtype, old(job.weights), i) * 1.0001);
        memcpy((float *)old(job.master) + i, &master, sizeof master);
    }
    run((any_job){.update = &job}, 1, by_rows ? 2 : 1 + length);
    check_updated(&job, sparse ? 0 : 1, job.width, length, extreme);
}

/* Packs drawn state, steps twice and unpacks it. tests/rules judges the values. */
static void packed_trial(gw_dtype dtype, size_t length, size_t offset, bool extreme) {
    enum { PACKED_AT = 512 }; /* behind the masters */
    static const gwi_formula formulas[] = {{GW_ADAM, 2}, {GW_ADAM, 3}, {GW_SGD, 1}, {GW_LION, 1}};
    if (dtype == GW_FLOAT64 || offset >= sizeof formulas / sizeof *formulas)
        return;
    const gwi_formula formula = formulas[offset];
    gwi_update_job job = {.dtype = dtype,
                          .gradient_dtype = draw() % 2 ? dtype : GW_FLOAT32,
                          .gradient_factor = -0.75,
                          .coefficients = {0.1, 0.99, 0.9, 0.2, 0.95, 1.5, 0.01, 0.1, draw() % 2},
                          .width = 1,
                          .first_row = 3 * (size_t)GWI_PACKED_BLOCK,
                          .packed = &live[2][PACKED_AT],
                          .planes = formula.arrays + (dtype != GW_FLOAT32)};
    job.gradient = fill(0, job.gradient_dtype, draw() % 8, extreme, false);
    job.weights = fill(1, dtype, draw() % 16, extreme, false);
    void *master = fill(2, GW_FLOAT32, 1, extreme, false);
    job.master = dtype == GW_FLOAT32 ? NULL : master;
    for (int array = 0; array < GWI_MOST_ARRAYS; array++)
        job.state[array] = fill(3 + array, GW_FLOAT32, 2 + (size_t)array, extreme, array);
    const size_t end = PACKED_AT + gwi_packed_bytes(length, 1, job.planes);
    memset(&before[2][PACKED_AT], 0, end - PACKED_AT);
    const gwi_formula stages[] = {{GWI_PACK, 0}, formula, formula, {GWI_UNPACK, 0}};
    for (job.step = 0; job.step < 4; job.step++) {
        job.formula = stages[job.step];
        run((any_job){.update = &job}, 0, length);
        const size_t bytes = length * gwi_dtype_size(dtype);
        require(memcmp(&live[2][end], &before[2][end], BYTES - end) == 0 &&
                    memcmp((char *)job.weights + bytes, (const char *)old(job.weights) + bytes,
                           64) == 0,
                "guard");
        memcpy(before, live, sizeof live);
    }
}

/* The norm of drawn values, and that it has the same bits when its blocks come in another order. */
static void squares_trial(gw_dtype dtype, size_t length, size_t offset, bool extreme) {
    static _Alignas(8) unsigned char values[8 * 3 * (GWI_NORM_BLOCK + LONGEST)];
    const size_t size = gwi_dtype_size(dtype), width = length + (offset % 4 ? 0 : GWI_NORM_BLOCK);
    const size_t count = 3 * width, split = offset % 8 ? width : GWI_NORM_BLOCK;
    const unsigned char *drawn = old(fill(0, dtype, offset, extreme, false));
    /* Repeating a few values gives blocks that are all huge or all tiny. */
    const size_t period = 1 + draw() % (extreme ? 4 : 100);
    long double wanted = 0;
    for (size_t i = 0; i < count; i++) {
        memcpy(values + i * size, drawn + i % period * size, size);
        wanted += (long double)value_at(dtype, values, i) * value_at(dtype, values, i);
    }
    const gwi_kernels *tables[GWI_MAX_KERNEL_TABLES];
    gwi_exact_sum first = {0};
    gwi_squares_job job = {dtype, values, offset % 8 ? width : 0, &first};
    const int table_count = gwi_kernels_list(tables);
    tables[0]->sum_squares(&job, 0, count);
    for (int i = 0; i < table_count; i++) {
        job.sum = &(gwi_exact_sum){0};
        tables[i]->sum_squares(&job, split, count);
        tables[i]->sum_squares(&job, 0, split);
        require(memcmp(job.sum, &first, sizeof first) == 0, tables[i]->name);
    }
    const double got = gwi_exact_root(&first), root = (double)sqrtl(wanted);
    require(!first.non_finite == (wanted < INFINITY), "finiteness");
    require(isfinite(root)
                ? fabs(got - root) <= root * (dtype == GW_FLOAT64 ? 1e-14 : 2e-6) + DBL_TRUE_MIN
                : isinf(got),
            "norm");
    digest = (digest ^ bits_at(GW_UINT64, &got, 0)) * 0x100000001b3;
    memcpy(live, before, sizeof live);
}

uint64_t check_sum_squares(void) {
    return each_trial(squares_trial, GW_BFLOAT16);
}

uint64_t check_reduce(void) {
    return each_trial(reduce_trial, GW_BOOL);
}

uint64_t check_sum_on(void) {
    return each_trial(sum_on_trial, GW_BFLOAT16);
}

uint64_t check_sum_rows(void) {
    return each_trial(rows_trial, GW_BFLOAT16);
}

uint64_t check_bags(void) {
    each_trial(scaled_sum_trial, GW_BFLOAT16);
    each_trial(max_trial, GW_BFLOAT16);
    each_trial(max_gradient_trial, GW_BFLOAT16);
    each_trial(dots_trial, GW_BFLOAT16);
    return each_trial(renorm_trial, GW_BFLOAT16);
}

uint64_t check_update(void) {
    return each_trial(update_trial, GW_BFLOAT16);
}

uint64_t check_packed(void) {
    return each_trial(packed_trial, GW_BFLOAT16);
}

static void convert(gw_dtype from, gw_dtype to, const void *values, size_t count) {
    memcpy(before[0], values, count * gwi_dtype_size(from));
    const gwi_row_sum_job job = {
        from, to, 1, count, (const void *[]){live[0]}, (uint32_t[]){0, 1}, .output = live[1]};
    run((any_job){.rows = &job}, 0, 1);
}

/* Each pattern widens exactly, and each midpoint and its two neighbours round to nearest even. */
uint64_t check_conversions(void) {
    enum { BATCH = 64 };
    for (gw_dtype dtype = GW_FLOAT16; dtype <= GW_BFLOAT16; dtype++)
        for (unsigned first = 0; first < 65536; first += BATCH) {
            snprintf(trial, sizeof trial, "%s from %#x", gwi_dtype_name(dtype), first);
            uint16_t patterns[BATCH];
            float probes[BATCH][4];
            for (unsigned i = 0; i < BATCH; i++) {
                patterns[i] = (uint16_t)(first + i);
                const double low = decode(dtype, first + i), high = decode(dtype, first + i + 1);
                const float middle =
                    (float)(low +
                            (isinf(high) ? low - decode(dtype, first + i - 1) : high - low) / 2);
                memcpy(probes[i],
                       (float[]){(float)low, nextafterf(middle, 0), middle,
                                 nextafterf(middle, (float)high)},
                       sizeof *probes);
                for (int p = 0; p < 4 && !isfinite(low); p++)
                    probes[i][p] = isnan(low) ? NAN : (float)low;
            }
            convert(dtype, GW_FLOAT32, patterns, BATCH);
            for (unsigned i = 0; i < BATCH; i++) {
                const double got = value_at(GW_FLOAT32, live[1], i);
                require(isnan(probes[i][0]) ? isnan(got) : got == probes[i][0], "widening");
            }
            convert(GW_FLOAT32, dtype, probes, (size_t)4 * BATCH);
            for (unsigned i = 0; i < 4 * BATCH; i++) {
                const unsigned low = first + i / 4;
                const bool up = isfinite(decode(dtype, low)) && i % 4 + low % 2 >= 3;
                const double wanted = decode(dtype, low + up), got = value_at(dtype, live[1], i);
                require(isnan(wanted) ? isnan(got) : got == wanted, "rounding");
            }
        }
    return digest;
}
