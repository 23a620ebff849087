/* Loading into other floating types, and into tensors that have more rows. */
#include "tests/rules/scenarios.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Saves or loads `tensor`, after one that a refused load must leave alone if there is one. */
static gw_status transfer(gw_group *group, gw_tensor *first, gw_tensor *tensor,
                          const test_path *folder, bool saving) {
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(group, &checkpoint));
    if (first)
        OK(gw_checkpoint_add_tensor(checkpoint, "first", first));
    OK(gw_checkpoint_add_tensor(checkpoint, "values", tensor));
    const gw_status status =
        (saving ? gw_checkpoint_save : gw_checkpoint_load)(checkpoint, folder->text);
    RELEASE(checkpoint);
    return status;
}

static uint64_t bits_of(gw_dtype dtype, double value) {
    uint64_t bits = 0;
    element_set(dtype, &bits, 0, value);
    return bits;
}

static double value_of(gw_dtype dtype, uint64_t bits) {
    return element_get(dtype, &bits, 0);
}

/* Every number of a 16-bit type. From a wider one, the target's, its ties and their neighbours. */
static double sample(gw_dtype from, gw_dtype to, int64_t at) {
    static const double special[] = {-0.0,    NAN,      -NAN,         INFINITY,      -INFINITY,
                                     DBL_MIN, -FLT_MIN, DBL_TRUE_MIN, -FLT_TRUE_MIN, 0x1p-150};
    if (at < COUNT(special))
        return special[at];
    if (dtype_bytes(from) == 2 || to == GW_FLOAT64)
        return value_of(from, dtype_bytes(from) == 2 ? (uint64_t)at : mix(1, (uint64_t)at));
    const uint64_t bits = dtype_bytes(to) == 2 ? (uint64_t)at / 4 : mix(2, (uint64_t)at / 4);
    const double below = value_of(to, bits), tie = (below + value_of(to, bits + 1)) / 2;
    return at % 4 == 3 ? below : value_of(from, bits_of(from, tie) + (uint64_t)(at % 4) - 1);
}

RANK_TEST(every_floating_type_loads_into_every_other_and_rounds_once, .ranks = {1},
          .shm_only = true) {
    enum { ELEMENTS = (1 << 19) + 77 }; /* more than a block of any type */
    const test_path folder = folder_create(self);
    for (int pair = 0; pair < 16; pair++) {
        const gw_dtype from = GW_FLOAT64 + pair / 4, to = GW_FLOAT64 + pair % 4;
        if (from == to)
            continue;
        gw_tensor *saved = tensor_zeros(from, INTS(ELEMENTS)),
                  *loaded = tensor_zeros(to, INTS(ELEMENTS));
        void *given = tensor_data(saved), *target = tensor_data(loaded);
        for (int64_t at = 0; at < ELEMENTS; at++) {
            const double value = sample(from, to, at);
            const bool overflows = isfinite(value) && isinf(value_of(to, bits_of(to, value)));
            element_set(from, given, at, overflows ? 1 : value);
        }
        OK(transfer(self->world, NULL, saved, &folder, true));
        OK(transfer(self->world, NULL, loaded, &folder, false));
        for (int64_t at = 0; at < ELEMENTS; at++) {
            const double value = element_get(from, given, at);
            EXPECT_THAT(isnan(value) ? isnan(element_get(to, target, at))
                                     : element_bits(to, target, at) == bits_of(to, value),
                        "%a of type %d became %a of type %d", value, from,
                        element_get(to, target, at), to);
        }
        RELEASE(saved, loaded);
    }
    folder_remove(self, &folder);
}

RANK_TEST(the_least_value_that_overflows_is_refused_and_nothing_changes, .ranks = {2},
          .shm_only = true) {
    static const struct {
        gw_dtype from, to;
        double least;
    } cases[] = {{GW_FLOAT64, GW_FLOAT32, 0x1.ffffffp127}, {GW_FLOAT64, GW_BFLOAT16, 0x1.ffp127},
                 {GW_FLOAT64, GW_FLOAT16, -65520},         {GW_FLOAT32, GW_BFLOAT16, -0x1.ffp127},
                 {GW_FLOAT32, GW_FLOAT16, 65520},          {GW_BFLOAT16, GW_FLOAT16, 65536}};
    const test_path folder = folder_create(self);
    gw_tensor *first = tensor_zeros(GW_INT32, INTS(1));
    for (int i = 0; i < COUNT(cases); i++) {
        expect_note("from type %d to %d", cases[i].from, cases[i].to);
        const gw_dtype from = cases[i].from, to = self->rank ? cases[i].to : from;
        const double fits = value_of(from, bits_of(from, cases[i].least) - 1),
                     rounded = value_of(to, bits_of(to, fits));
        gw_tensor *large = vector_of(from, VALUES(1, cases[i].least)),
                  *small = vector_of(from, VALUES(1, fits)), *loaded = vector_of(to, VALUES(2, 3));
        tensor_fill(first, 4);
        OK(transfer(self->world, first, large, &folder, true));
        tensor_fill(first, 5);
        FAILS(transfer(self->world, first, loaded, &folder, false), GW_ERROR_MISMATCH, "rank 1",
              "\"values\"", "too large");
        EXPECT_DENSE(first, VALUES(5));
        EXPECT_DENSE(loaded, VALUES(2, 3));
        OK(transfer(self->world, first, small, &folder, true));
        OK(transfer(self->world, first, loaded, &folder, false));
        EXPECT(isfinite(rounded));
        EXPECT_DENSE(loaded, VALUES(1, rounded));
        RELEASE(large, small, loaded);
    }
    RELEASE(first);
    folder_remove(self, &folder);
}

RANK_TEST(only_the_first_dimension_may_differ_and_only_by_growing, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    gw_tensor *saved = tensor_zeros(GW_INT32, INTS(2, 2)),
              *live[] = {tensor_zeros(GW_INT32, INTS(3, 2)),  tensor_zeros(GW_INT32, INTS(1, 2)),
                         tensor_zeros(GW_INT32, INTS(2, 3)),  tensor_zeros(GW_INT32, INTS(6)),
                         tensor_zeros(GW_INT32, NONE),        tensor_zeros(GW_INT64, INTS(3, 2)),
                         tensor_zeros(GW_FLOAT32, INTS(2, 2))};
    memcpy(tensor_data(saved), (int32_t[]){1, 2, 3, 4}, 4 * sizeof(int32_t));
    OK(transfer(self->world, NULL, saved, &folder, true));
    for (int i = 0; i < COUNT(live); i++) {
        gw_checkpoint *checkpoint;
        tensor_fill(live[i], 9);
        OK(gw_checkpoint_create(self->world, &checkpoint));
        OK(gw_checkpoint_add_tensor(checkpoint, "values", live[i]));
        FAILS(gw_checkpoint_load(checkpoint, folder.text), GW_ERROR_MISMATCH, "as int32 [2, 2]");
        OK(gw_checkpoint_allow_new_rows(checkpoint));
        EXPECT_EQUAL(tensor_get(live[i], 0), 9);
        RETURNS(gw_checkpoint_load(checkpoint, folder.text), i ? GW_ERROR_MISMATCH : GW_OK);
        EXPECT_EQUAL(tensor_get(live[i], 0), i ? 9 : 1);
        RELEASE(checkpoint);
    }
    EXPECT_DENSE(live[0], VALUES(1, 2, 3, 4, 9, 9));
    release_all(COUNT(live), (void *const *)live);
    RELEASE(saved);
    folder_remove(self, &folder);
}

static leg wide(int ranks, division how) {
    return (leg){ranks, {.division = how}, .has_32_bits = true};
}

static leg packed(int ranks, division how) {
    return (leg){ranks, {.division = how}, .has_32_bits = false};
}

RANK_TEST(state_follows_weights_into_other_types, .ranks = {3}, .shm_only = true) {
    load_other_types(self, wide(1, GIVEN), wide(1, GIVEN));
    load_other_types(self, wide(3, SLICED), wide(2, SCATTERED));
    load_other_types(self, wide(3, SCATTERED), wide(3, SCATTERED));
    load_other_types(self, wide(2, SCATTERED), packed(3, SLICED));
}

RANK_TEST(state_of_8_bits_neither_gains_nor_loses_a_master, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    pupil models[2];
    for (int i = 0; i < 2; i++) {
        models[i] = pupil_create((setting){.group = self->world},
                                 (course){TENSORS({i ? GW_BFLOAT16 : GW_FLOAT32, SHAPE(64, 64)}),
                                          .rules = {packed_rule(GW_ADAMW, 0.01)}});
        pupil_train(&models[i], 1, 1);
    }
    for (int i = 0; i < 2; i++) {
        OK(pupil_transfer(&models[i], &folder, true));
        gw_checkpoint *checkpoint;
        OK(gw_checkpoint_create(self->world, &checkpoint));
        OK(gw_checkpoint_add_optimizer(checkpoint, "", models[!i].optimizer));
        OK(gw_checkpoint_allow_new_rows(checkpoint)); /* a master's bytes are no new rows */
        FAILS(gw_checkpoint_load(checkpoint, folder.text), GW_ERROR_MISMATCH, "\"tensor 0\"",
              "8-bit state");
        RELEASE(checkpoint);
    }
    pupil_free(&models[0]);
    pupil_free(&models[1]);
    folder_remove(self, &folder);
}

/* `weights` are what the load must give. Each master must round to its weight. */
static void expect_packed_load(pupil *saved, pupil *loaded, gw_tensor *weights) {
    static const char *const moments[] = {"exp_avg", "exp_avg_sq"};
    const gw_tensor_info info = tensor_info(weights);
    gw_tensor *got = pupil_weights(loaded, 0), *master = pupil_state(loaded, 0, "master");
    EXPECT_BITS(info.dtype, tensor_data(got), info.data, info.elements);
    for (int64_t at = 0; at < info.elements; at++)
        EXPECT_NEAR(tensor_get(master, at), tensor_get(got, at),
                    fabs(tensor_get(got, at)) / 256 + 0x1p-25);
    for (int i = 0; i < COUNT(moments); i++) {
        gw_tensor *old = pupil_state(saved, 0, moments[i]),
                  *now = pupil_state(loaded, 0, moments[i]);
        for (int64_t at = 0; at < info.elements; at++)
            EXPECT_EQUAL(tensor_get(now, at),
                         at < tensor_info(old).elements ? tensor_get(old, at) : 0);
        RELEASE(old, now);
    }
    RELEASE(got, master);
}

RANK_TEST(state_of_8_bits_moves_between_16_bit_types_and_grows_in_mid_block, .ranks = {1},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    for (int turn = 0; turn < 8; turn++) {
        expect_note("turn %d", turn);
        course plan = {TENSORS({turn & 1 ? GW_BFLOAT16 : GW_FLOAT16, SHAPE(67, 45)}),
                       .rules = {packed_rule(GW_ADAMW, 0.01)}};
        pupil saved = pupil_create((setting){.group = self->world}, plan);
        plan.forms[0] = (form){turn & 2 ? GW_BFLOAT16 : GW_FLOAT16, SHAPE(turn & 4 ? 70 : 67, 45)};
        pupil loaded = pupil_create((setting){.group = self->world}, plan);
        pupil_train(&saved, 1, 2);
        pupil_train(&loaded, 7, 7);
        OK(pupil_transfer(&saved, &folder, true));
        gw_tensor *old = pupil_weights(&saved, 0), *wanted = pupil_weights(&loaded, 0);
        for (int64_t at = 0; at < tensor_info(old).elements; at++)
            element_set(plan.forms[0].dtype, tensor_data(wanted), at, tensor_get(old, at));
        gw_checkpoint *checkpoint = pupil_checkpoint(&loaded);
        OK(gw_checkpoint_allow_new_rows(checkpoint));
        OK(gw_checkpoint_load(checkpoint, folder.text));
        expect_packed_load(&saved, &loaded, wanted);
        RELEASE(checkpoint, old, wanted);
        pupil_free(&saved);
        pupil_free(&loaded);
    }
    folder_remove(self, &folder);
}

RANK_TEST(new_rows_keep_their_weights_and_get_the_initial_state, .ranks = {3}, .shm_only = true) {
    load_into_new_rows(self, wide(1, GIVEN), wide(1, GIVEN));
    load_into_new_rows(self, wide(3, SLICED), wide(2, SLICED));
    load_into_new_rows(self, wide(1, GIVEN), wide(3, SCATTERED));
    load_into_new_rows(self, wide(3, SCATTERED), wide(1, GIVEN));
    load_into_new_rows(self, wide(3, SCATTERED), wide(2, SCATTERED));
    load_into_new_rows(self, wide(3, SCATTERED), wide(3, SCATTERED));
}

RANK_TEST(so_do_those_with_8_bit_state, .ranks = {3}, .shm_only = true) {
    load_into_new_rows(self, packed(1, GIVEN), packed(1, GIVEN));
    load_into_new_rows(self, packed(3, SLICED), wide(2, SCATTERED));
    load_into_new_rows(self, wide(2, SCATTERED), packed(3, SLICED));
    load_into_new_rows(self, packed(3, SCATTERED), packed(2, SCATTERED));
    load_into_new_rows(self, packed(3, SCATTERED), packed(3, SCATTERED));
}
