/* Tensors and values come back as they were, and each is written once. */
#include "tests/checkpoint/files.h"
#include "tests/support/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static gw_checkpoint *checkpoint_of(gw_group *group, const char *key, gw_tensor *tensor) {
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(group, &checkpoint));
    if (tensor)
        OK(gw_checkpoint_add_tensor(checkpoint, key, tensor));
    return checkpoint;
}

static void expect_value(const gw_checkpoint *checkpoint, const char *key, const char *wanted) {
    const char *value;
    OK(gw_checkpoint_get_value(checkpoint, key, &value));
    EXPECT_THAT(wanted ? value && strcmp(value, wanted) == 0 : !value, "%s is %s", key,
                value ? value : "null");
}

RANK_TEST(every_type_and_shape_keeps_its_bits, .ranks = {1, 3}, .ucx_shm_ranks = 2) {
    static const int64_t shapes[][2] = {{3, 5}, {0, 4}, {1, 1}};
    const test_path folder = folder_create(self);
    uint64_t memory[GW_BOOL + 1][4][15], wanted[GW_BOOL + 1][4][15];
    for (size_t i = 0; i < sizeof wanted; i++)
        ((unsigned char *)wanted)[i] = (unsigned char)(i * 251 + i / 7);
    memcpy(memory, wanted, sizeof memory);
    gw_checkpoint *checkpoint = checkpoint_of(self->world, NULL, NULL);
    gw_tensor *tensors[GW_BOOL + 1][4];
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BOOL; dtype++)
        for (int i = 0; i < 4; i++) {
            char key[32];
            snprintf(key, sizeof key, "%d/%d", dtype, i);
            OK(gw_tensor_wrap(memory[dtype][i], dtype, i < 3 ? 2 : 0, shapes[i % 3], NULL, NULL,
                              &tensors[dtype][i]));
            OK(gw_checkpoint_add_tensor(checkpoint, key, tensors[dtype][i]));
        }
    OK(gw_checkpoint_save(checkpoint, folder.text));
    EXPECT_EQUAL(folder_find(&folder, "*.safetensors", NULL), self->ranks);
    memset(memory, 0, sizeof memory);
    OK(gw_checkpoint_load(checkpoint, folder.text));
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BOOL; dtype++)
        for (int i = 0; i < 4; i++) {
            EXPECT_BITS(dtype, memory[dtype][i], wanted[dtype][i],
                        tensor_info(tensors[dtype][i]).elements);
            RELEASE(tensors[dtype][i]);
        }
    RELEASE(checkpoint);
    folder_remove(self, &folder);
}

/* It spans two blocks, the first of which ends in mid-row. */
RANK_TEST(any_order_of_dimensions_loads_into_any_other, .ranks = {1}, .shm_only = true) {
    enum { A = 61, B = 67, C = 71 };
    static const int64_t shape[] = {A, 1, B, C};
    static const int64_t orders[][4] = {
        {B * C, 0, C, 1}, {B * C, 99, 1, B}, {1, -4, A, A * B}, {C, 1, A * C, 1}};
    const test_path folder = folder_create(self);
    int32_t *memory = test_allocate(A * B * C, sizeof *memory);
    for (int from = 0; from < COUNT(orders); from++)
        for (int to = -1; to < COUNT(orders); to++) {
            const int64_t *strides = orders[to < 0 ? from : to];
            expect_note("from order %d to order %d", from, to);
            gw_tensor *tensor;
            OK(gw_tensor_wrap(memory, GW_INT32, 4, shape, strides, NULL, &tensor));
            gw_checkpoint *checkpoint = checkpoint_of(self->world, "x", tensor);
            memset(memory, 0xff, A * B * C * sizeof *memory);
            if (to >= 0)
                OK(gw_checkpoint_load(checkpoint, folder.text));
            int wrong = 0;
            for (int i = 0; i < A * B * C; i++) {
                int32_t *element =
                    &memory[i / C / B * strides[0] + i / C % B * strides[2] + i % C * strides[3]];
                wrong += *element != i;
                *element = i;
            }
            if (to < 0)
                OK(gw_checkpoint_save(checkpoint, folder.text));
            else
                EXPECT_EQUAL(wrong, 0);
            RELEASE(checkpoint, tensor);
        }
    free(memory);
    folder_remove(self, &folder);
}

RANK_TEST(keys_and_values_stay_text, .ranks = {2}, .shm_only = true) {
    static const char text[] = "../a\\\"}],\n\x01/é漢😀%s[[[[[[[[[[[[[[[[[[[[";
    const test_path folder = folder_create(self);
    gw_tensor *tensor = vector_of(GW_FLOAT32, VALUES(1, 2));
    gw_checkpoint *saver = checkpoint_of(self->world, text, tensor);
    OK(gw_checkpoint_set_value(saver, text, text));
    OK(gw_checkpoint_set_value(saver, "empty", ""));
    OK(gw_checkpoint_save(saver, folder.text));
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 2);

    gw_checkpoint *loader = checkpoint_of(self->world, text, tensor);
    tensor_fill(tensor, 0);
    OK(gw_checkpoint_set_value(loader, "empty", "replaced"));
    OK(gw_checkpoint_set_value(loader, "default", "kept"));
    OK(gw_checkpoint_load(loader, folder.text));
    EXPECT_DENSE(tensor, VALUES(1, 2));
    expect_value(loader, text, text);
    expect_value(loader, "empty", "");
    expect_value(loader, "default", "kept");
    expect_value(loader, "absent", NULL);
    RELEASE(saver, loader, tensor);
    folder_remove(self, &folder);
}

RANK_TEST(bad_keys_are_refused_when_they_are_given, .ranks = {1}, .shm_only = true) {
    static const char *const invalid[] = {"\xff", "a\xc3", "\xc0\xaf", "\xed\xa0\x80"};
    char long_key[GW_MAX_NAME + 2] = "";
    memset(long_key, 'k', GW_MAX_NAME + 1);
    test_model model = model_create(self->world, NULL,
                                    PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 4, 0},
                                               {"b", GW_FLOAT32, GW_DENSE, 4, 0})),
               garbled = model_create(self->world, NULL,
                                      PARAMETERS({"\xff", GW_FLOAT32, GW_DENSE, 4, 0}));
    gw_tensor *tensor = model.weights[0], *strided;
    gw_checkpoint *checkpoint = checkpoint_of(self->world, "b", tensor);
    for (int i = 0; i < COUNT(invalid); i++) {
        FAILS(gw_checkpoint_add_tensor(checkpoint, invalid[i], tensor), GW_ERROR_ARGUMENT, "UTF-8");
        FAILS(gw_checkpoint_add_parameters(checkpoint, invalid[i], model.parameters),
              GW_ERROR_ARGUMENT, "prefix", "UTF-8");
        FAILS(gw_checkpoint_set_value(checkpoint, invalid[i], ""), GW_ERROR_ARGUMENT, "key");
        FAILS(gw_checkpoint_set_value(checkpoint, "k", invalid[i]), GW_ERROR_ARGUMENT, "value");
    }
    FAILS(gw_checkpoint_add_parameters(checkpoint, "", garbled.parameters), GW_ERROR_ARGUMENT,
          "UTF-8");
    FAILS(gw_checkpoint_add_tensor(checkpoint, "", tensor), GW_ERROR_ARGUMENT, "1 to 1023");
    FAILS(gw_checkpoint_add_tensor(checkpoint, long_key, tensor), GW_ERROR_ARGUMENT, "1 to 1023");
    FAILS(gw_checkpoint_add_tensor(checkpoint, "__metadata__", tensor), GW_ERROR_ARGUMENT,
          "reserves");
    OK(gw_tensor_wrap(tensor_data(tensor), GW_FLOAT32, INTS(2), (int64_t[]){2}, NULL, &strided));
    FAILS(gw_checkpoint_add_tensor(checkpoint, "s", strided), GW_ERROR_UNSUPPORTED, "gaps");
    FAILS(gw_checkpoint_add_parameters(checkpoint, "", model.parameters), GW_ERROR_ARGUMENT,
          "already", "\"b\"");
    OK(gw_checkpoint_add_tensor(checkpoint, "a", tensor));
    RELEASE(checkpoint, strided);
    model_free(&model);
    model_free(&garbled);
}

RANK_TEST(values_of_single_ranks_reach_all_and_can_be_set_again, .ranks = {2}) {
    const test_path folder = folder_create(self);
    gw_checkpoint *checkpoint = checkpoint_of(self->world, NULL, NULL);
    OK(gw_checkpoint_set_value(checkpoint, "run", "first"));
    for (const char *const *epoch = (const char *[]){"1", "2", NULL}; *epoch; epoch++) {
        OK(gw_checkpoint_set_value(checkpoint, self->rank ? "odd" : "even", *epoch));
        OK(gw_checkpoint_save(checkpoint, folder.text));
        OK(gw_checkpoint_load(checkpoint, folder.text));
        expect_value(checkpoint, "odd", *epoch);
        expect_value(checkpoint, "even", *epoch);
        expect_value(checkpoint, "run", "first");
    }
    OK(gw_checkpoint_set_value(checkpoint, "run", self->rank ? "a" : "b"));
    FAILS(gw_checkpoint_save(checkpoint, folder.text), GW_ERROR_MISMATCH, "value \"run\"",
          "rank 1");
    RELEASE(checkpoint);
    folder_remove(self, &folder);
}

RANK_TEST(replicas_share_the_writing, .ranks = {4}) {
    enum { LAYER = 20000, LAYERS = 8 };
    const test_path folder = folder_create(self);
    gw_checkpoint *checkpoint = checkpoint_of(self->world, NULL, NULL);
    for (char key[] = "a"; *key < 'a' + LAYERS; ++*key) {
        gw_tensor *tensor = tensor_zeros(GW_UINT8, INTS(LAYER));
        OK(gw_checkpoint_add_tensor(checkpoint, key, tensor));
        RELEASE(tensor);
    }
    OK(gw_checkpoint_save(checkpoint, folder.text));
    char own[32];
    snprintf(own, sizeof own, "*-%04d.safetensors", self->rank);
    const size_t layers = folder_bytes(&folder, own) / LAYER, share = LAYERS / (size_t)self->ranks;
    EXPECT_EQUAL(layers, share);
    RELEASE(checkpoint);
    folder_remove(self, &folder);
}

RANK_TEST(tensors_that_differ_between_ranks_are_taken_from_the_first, .ranks = {3},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    gw_tensor *mean = vector_of(GW_FLOAT32, VALUES(self->rank + 1)),
              *variance = vector_of(GW_FLOAT32, VALUES(self->rank + 5));
    gw_checkpoint *checkpoint = checkpoint_of(self->world, "mean", mean);
    OK(gw_checkpoint_add_tensor(checkpoint, "variance", variance));
    OK(gw_checkpoint_save(checkpoint, folder.text));
    OK(gw_checkpoint_load(checkpoint, folder.text));
    EXPECT_DENSE(mean, VALUES(1));
    EXPECT_DENSE(variance, VALUES(5));
    RELEASE(checkpoint, mean, variance);
    folder_remove(self, &folder);
}

RANK_TEST(stages_need_prefixes_and_tied_weights_are_written_once, .ranks = {2}) {
    enum { TIED = 30000 };
    const test_path folder = folder_create(self);
    gw_group *stage;
    OK(gw_group_split(self->world, self->rank, 0, &stage));
    test_model model = model_create(stage, NULL,
                                    PARAMETERS({"layer", GW_FLOAT32, GW_DENSE, 2, 0},
                                               {"words", GW_FLOAT32, GW_DENSE, TIED, 0}));
    OK(gw_parameters_tie(model.parameters, 1, self->world));
    gw_checkpoint *clashing = checkpoint_of(self->world, NULL, NULL),
                  *apart = checkpoint_of(self->world, NULL, NULL);
    OK(gw_checkpoint_add_parameters(clashing, "", model.parameters));
    OK(gw_checkpoint_add_parameters(apart, self->rank ? "1." : "0.", model.parameters));
    tensor_fill(model.weights[0], self->rank + 1);
    FAILS(gw_checkpoint_save(clashing, folder.text), GW_ERROR_MISMATCH, "\"layer\"", "prefix");

    for (int drift = 0; drift < 2; drift++) {
        tensor_fill(model.weights[1], 7 + drift * self->rank);
        OK(gw_checkpoint_save(apart, folder.text));
        const size_t copies = folder_bytes(&folder, "*") / (4 * TIED);
        EXPECT_EQUAL(copies, 1 + drift);
        tensor_fill(model.weights[0], 0);
        tensor_fill(model.weights[1], 0);
        OK(gw_checkpoint_load(apart, folder.text));
        EXPECT_DENSE(model.weights[0], VALUES(self->rank + 1, self->rank + 1));
        for (int i = 0; i < TIED; i++)
            EXPECT_EQUAL(tensor_get(model.weights[1], i), 7 + drift * self->rank);
    }
    RELEASE(clashing, apart, stage);
    model_free(&model);
    folder_remove(self, &folder);
}
