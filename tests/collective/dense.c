/* Dense collectives give the reference's bits, whatever the type, size and memory. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

#include <math.h>

static void run(test_rank *self, trial_plan plan) {
    static uint64_t trials;
    plan.seed = ++trials;
    trial_run(self->context, self->world, plan);
}

static void every_type_and_reduction(test_rank *self) {
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BOOL; dtype++) {
        trial_plan plan = {.dtype = dtype, .count = 67, .memory = MEMORY_WRAPPED};
        for (plan.operation = 0; plan.operation <= BROADCAST; plan.operation++) {
            const gw_reduction last = plan.operation <= REDUCE_SCATTER ? GW_MAX : GW_SUM;
            for (plan.reduction = GW_SUM; plan.reduction <= last; plan.reduction++)
                if (plan.reduction != GW_MEAN || dtype_is_float(dtype))
                    run(self, plan);
        }
    }
}

/* Either side of each power of two at which a message may change its path. */
static void every_size(test_rank *self) {
    static const int64_t counts[] = {0,    1,    2,    5,    255,  256,   257,   1023, 1024,
                                     1025, 2048, 2049, 4096, 4097, 16384, 16385, 65537};
    for (int i = 0; i < COUNT(counts); i++)
        for (trial_operation operation = 0; operation <= BROADCAST; operation++)
            run(self, (trial_plan){operation, GW_FLOAT32, GW_MEAN, counts[i],
                                   .memory = (trial_memory)((i + operation) % MEMORIES)});
}

static void every_form_and_memory(test_rank *self) {
    for (trial_operation operation = 0; operation <= BROADCAST; operation++)
        for (trial_memory memory = 0; memory <= MEMORY_MIXED; memory++)
            for (int form = 0; form < (operation % BROADCAST ? 4 : 1); form++)
                run(self, (trial_plan){operation, GW_BFLOAT16, GW_MEAN, 20011, .uneven = form & 1,
                                       .in_place = form & 2, .memory = memory});
}

static void several_mebibytes(test_rank *self) {
    const int64_t whole = (5 << 18) + 3, part = whole / self->ranks;
    for (trial_memory memory = MEMORY_WRAPPED; memory <= MEMORY_MIXED; memory++)
        run(self, (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_MEAN, whole, .memory = memory});
    run(self, (trial_plan){ALL_REDUCE, GW_FLOAT16, GW_SUM, whole, .memory = MEMORY_OWNED});
    run(self, (trial_plan){BROADCAST, GW_UINT8, GW_SUM, 3 * whole, .memory = MEMORY_WRAPPED});
    for (trial_operation operation = REDUCE_SCATTER; operation <= ALL_TO_ALL; operation++)
        for (int uneven = 0; uneven < 2; uneven++)
            run(self, (trial_plan){operation, GW_FLOAT32, GW_SUM, part, uneven, !uneven,
                                   .memory = MEMORY_WRAPPED});
}

static void nan_wins_min_and_max(test_rank *self) {
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BFLOAT16; dtype++)
        for (gw_reduction reduction = GW_MIN; reduction <= GW_MAX; reduction++) {
            gw_tensor *tensor = tensor_zeros(dtype, INTS(self->ranks + 1));
            tensor_fill(tensor, self->rank + 1);
            element_set(dtype, tensor_data(tensor), self->rank, NAN);
            OK(gw_all_reduce(self->world, tensor, reduction, GW_STREAM_NONE, NULL));
            for (int i = 0; i < self->ranks; i++)
                EXPECT(isnan(tensor_get(tensor, i)));
            EXPECT_EQUAL(tensor_get(tensor, self->ranks), reduction == GW_MIN ? 1 : self->ranks);
            RELEASE(tensor);
        }
}

RANK_TEST(dense_collectives_match_the_reference, EVERY_SIZE) {
    every_type_and_reduction(self);
    every_size(self);
    every_form_and_memory(self);
    several_mebibytes(self);
    nan_wins_min_and_max(self);
    for (uint64_t seed = 0; seed < 60; seed++)
        trial_run(self->context, self->world, trial_random(mix(seed, self->ranks), 100000));
    OK(gw_context_close(self->context));
}

/* The reference is only as good as its conversions. */
TEST(the_reference_rounds_16_bit_types_to_nearest_even) {
    static const struct {
        gw_dtype dtype;
        uint16_t bits;
        double value;
    } known[] = {{GW_FLOAT16, 0x3c00, 1},           {GW_FLOAT16, 0x3c00, 1 + 0x1p-11},
                 {GW_FLOAT16, 0x3c02, 1 + 0x3p-11}, {GW_FLOAT16, 0x7bff, 65519},
                 {GW_FLOAT16, 0x7c00, 65520},       {GW_FLOAT16, 0x8001, -0x1p-24},
                 {GW_FLOAT16, 0x0000, 0x1p-25},     {GW_BFLOAT16, 0x3f80, 1 + 0x1p-8},
                 {GW_BFLOAT16, 0x3eab, 1.0 / 3},    {GW_BFLOAT16, 0x0001, 0x1p-133}};
    uint16_t bits;
    for (int i = 0; i < COUNT(known); i++) {
        element_set(known[i].dtype, &bits, 0, known[i].value);
        EXPECT_EQUAL(bits, known[i].bits);
    }
    for (gw_dtype dtype = GW_FLOAT16; dtype <= GW_BFLOAT16; dtype++)
        for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
            const double value = element_get(dtype, &(uint16_t){(uint16_t)pattern}, 0);
            element_set(dtype, &bits, 0, value);
            EXPECT(bits == pattern || isnan(value));
        }
}
