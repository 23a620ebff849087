/* Tensors: what they describe, whose memory they use, and what they refuse. */
#include "tests/support/tensors.h"
#include "tests/support/suite.h"

static void count_deletion(void *count) {
    ++*(int *)count;
}

static gw_wrap_options counting(int *deletions) {
    gw_wrap_options options;
    OK(gw_wrap_options_init(&options, sizeof options));
    options.deleter = count_deletion;
    options.deleter_user = deletions;
    return options;
}

TEST(a_new_tensor_is_row_major_zeros) {
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BOOL; dtype++) {
        gw_tensor *tensor = tensor_zeros(dtype, INTS(2, 1, 3));
        const gw_tensor_info info = tensor_info(tensor);
        EXPECT(info.dtype == dtype && info.device == GW_DEVICE_CPU && !info.read_only);
        EXPECT_EQUAL(info.dimensions, 3);
        EXPECT_BITS(GW_INT64, info.shape, ((int64_t[]){2, 1, 3}), 3);
        EXPECT(info.strides[0] == 3 && info.strides[2] == 1);
        EXPECT_DENSE(tensor, VALUES(0, 0, 0, 0, 0, 0));
        RELEASE(tensor);
    }
    gw_tensor *scalar = tensor_zeros(GW_FLOAT32, NONE);
    gw_tensor *empty = tensor_zeros(GW_FLOAT32, INTS(4, 0));
    EXPECT_DENSE(scalar, VALUES(0));
    EXPECT_DENSE(empty, NONE);
    RELEASE(scalar, empty);
}

TEST(wrapped_memory_is_not_copied_and_is_deleted_once) {
    float memory[6];
    int deletions = 0;
    const gw_wrap_options options = counting(&deletions);
    gw_tensor *tensor = NULL;
    OK(gw_tensor_wrap(memory, GW_FLOAT32, INTS(2, 3), (int64_t[]){1, 2}, &options, &tensor));
    EXPECT(tensor_data(tensor) == memory);
    EXPECT_BITS(GW_INT64, tensor_info(tensor).strides, ((int64_t[]){1, 2}), 2);
    OK(gw_retain(tensor));
    RELEASE(tensor);
    EXPECT_EQUAL(deletions, 0);
    RELEASE(tensor);
    EXPECT_EQUAL(deletions, 1);

    FAILS(gw_tensor_wrap(memory, GW_FLOAT32, INTS(-6), NULL, &options, &tensor), GW_ERROR_ARGUMENT,
          "-6");
    EXPECT_EQUAL(deletions, 1);
}

TEST(a_sparse_tensor_keeps_its_rows_alive_and_views_outlast_them) {
    int64_t indices[] = {5, 2, 5};
    double values[] = {1, 2, 3};
    int deletions = 0;
    const gw_wrap_options options = counting(&deletions);
    gw_tensor *sparse = sparse_of(GW_FLOAT64, 6, NONE, NONE), *index_view, *value_view;
    EXPECT_ROWS(sparse, NONE, NONE);
    OK(gw_tensor_wrap(indices, GW_INT64, INTS(3), NULL, &options, &index_view));
    OK(gw_tensor_wrap(values, GW_FLOAT64, INTS(3, 1), NULL, &options, &value_view));
    OK(gw_tensor_set_rows(sparse, index_view, value_view));
    RELEASE(index_view, value_view);
    EXPECT(tensor_data(sparse) == values && tensor_info(sparse).indices == indices);

    OK(gw_tensor_get_rows(sparse, &index_view, &value_view));
    OK(gw_tensor_wrap_rows(sparse, 1, &indices[1], &values[2]));
    EXPECT_ROWS(sparse, INTS(2), VALUES(3));
    RELEASE(sparse);
    EXPECT_DENSE(index_view, VALUES(5, 2, 5));
    EXPECT_DENSE(value_view, VALUES(1, 2, 3));
    EXPECT_EQUAL(deletions, 0);
    RELEASE(index_view, value_view);
    EXPECT_EQUAL(deletions, 2);
}

RANK_TEST(views_of_a_result_are_not_reused_for_the_next, .ranks = {1, 2}) {
    gw_tensor *sparse = sparse_of(GW_FLOAT32, 9, NONE, NONE), *indices[4], *values[4];
    for (int64_t i = 0; i < COUNT(values); i++) {
        const float value = (float)i;
        OK(gw_tensor_wrap_rows(sparse, 1, &i, &value));
        OK(gw_all_reduce(self->world, sparse, GW_MEAN, GW_STREAM_NONE, NULL));
        OK(gw_tensor_get_rows(sparse, &indices[i], &values[i]));
    }
    for (int i = 0; i < 3; i++)
        OK(gw_all_reduce(self->world, sparse, GW_SUM, GW_STREAM_NONE, NULL));
    EXPECT_ROWS(sparse, INTS(3), VALUES(3 * self->ranks * self->ranks * self->ranks));
    RELEASE(sparse);
    for (int i = 0; i < COUNT(values); i++) {
        EXPECT_DENSE(indices[i], VALUES(i));
        EXPECT_DENSE(values[i], VALUES(i));
        RELEASE(indices[i], values[i]);
    }
}

TEST(bad_shapes_are_refused) {
    const int64_t many[GW_MAX_DIMENSIONS + 1] = {0};
    float memory[4];
    gw_tensor *out = NULL;
    FAILS(gw_tensor_create(99, INTS(1), &out), GW_ERROR_ARGUMENT, "99");
    FAILS(gw_tensor_create(GW_FLOAT32, INTS(3, -2), &out), GW_ERROR_ARGUMENT, "-2");
    FAILS(gw_tensor_create(GW_FLOAT32, -1, many, &out), GW_ERROR_ARGUMENT, "-1");
    FAILS(gw_tensor_create(GW_FLOAT32, COUNT(many), many, &out), GW_ERROR_ARGUMENT, "17", "16");
    FAILS(gw_tensor_create(GW_FLOAT32, 2, NULL, &out), GW_ERROR_ARGUMENT, "shape", "null");
    FAILS(gw_tensor_create(GW_FLOAT32, INTS(1), NULL), GW_ERROR_ARGUMENT, "null");
    FAILS(gw_tensor_create(GW_INT8, INTS(1LL << 32, 1LL << 32), &out), GW_ERROR_ARGUMENT,
          "overflow");
    FAILS(gw_tensor_create(GW_FLOAT64, INTS(1LL << 61), &out), GW_ERROR_ARGUMENT, "overflow");
    FAILS(gw_tensor_create(GW_INT8, INTS(1LL << 58), &out), GW_ERROR_MEMORY, "memory");
    FAILS(gw_tensor_create_sparse(GW_FLOAT32, NONE, &out), GW_ERROR_ARGUMENT, "dimension");
    FAILS(gw_tensor_wrap(NULL, GW_FLOAT32, INTS(1), NULL, NULL, &out), GW_ERROR_ARGUMENT, "null");
    FAILS(gw_tensor_wrap((char *)memory + 1, GW_FLOAT32, INTS(1), NULL, NULL, &out),
          GW_ERROR_ARGUMENT, "align");
    EXPECT(out == NULL);
}

TEST(bad_rows_are_refused_and_the_old_ones_stay) {
    gw_tensor *sparse = sparse_of(GW_FLOAT32, 9, INTS(4), VALUES(1, 2));
    gw_tensor *indices = tensor_zeros(GW_INT64, INTS(3)), *narrow = tensor_zeros(GW_INT32, INTS(3));
    gw_tensor *values = tensor_zeros(GW_FLOAT32, INTS(3, 2));
    gw_tensor *wide = tensor_zeros(GW_FLOAT32, INTS(3, 5));
    gw_tensor *doubles = tensor_zeros(GW_FLOAT64, INTS(3, 2));
    const void *data = tensor_data(values);
    FAILS(gw_tensor_wrap_rows(sparse, -1, tensor_data(indices), data), GW_ERROR_ARGUMENT, "-1");
    FAILS(gw_tensor_wrap_rows(sparse, 1, NULL, data), GW_ERROR_ARGUMENT, "indices", "null");
    FAILS(gw_tensor_wrap_rows(sparse, INTS(0), NULL), GW_ERROR_ARGUMENT, "values", "null");
    FAILS(gw_tensor_wrap_rows(values, INTS(0), data), GW_ERROR_ARGUMENT, "sparse");
    FAILS(gw_tensor_set_rows(sparse, narrow, values), GW_ERROR_ARGUMENT, "int64");
    FAILS(gw_tensor_set_rows(sparse, indices, wide), GW_ERROR_ARGUMENT, "5");
    FAILS(gw_tensor_set_rows(sparse, indices, doubles), GW_ERROR_ARGUMENT, "float64");
    EXPECT_ROWS(sparse, INTS(4), VALUES(1, 2));
    RELEASE(sparse, indices, narrow, values, wide, doubles);
}
