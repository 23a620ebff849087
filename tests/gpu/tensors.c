/* Tensors in device memory. */
#include "tests/gpu/gpu.h"
#include "tests/support/suite.h"

static gw_tensor *zeros_on(int card, gw_dtype dtype, int dimensions, const int64_t *shape) {
    gw_tensor *tensor;
    OK(gw_tensor_create_on(GW_DEVICE_CUDA, card, GW_DENSE, dtype, dimensions, shape, &tensor));
    return tensor;
}

static gw_status wrap_on(int card, void *data, int64_t count, gw_tensor **tensor) {
    const gw_wrap_options options = {sizeof options, GW_DEVICE_CUDA, card, 0, NULL, NULL};
    return gw_tensor_wrap(data, GW_FLOAT32, 1, &count, NULL, &options, tensor);
}

TEST(a_new_tensor_holds_zeros_on_the_card_that_was_named) {
    const int last = gpu_cards() - 1;
    gw_tensor *tensor = zeros_on(last, GW_BFLOAT16, INTS(3)),
              *empty = zeros_on(-1, GW_BOOL, INTS(0));
    EXPECT(tensor_info(tensor).device == GW_DEVICE_CUDA);
    EXPECT_EQUAL(tensor_info(tensor).device_index, last);
    EXPECT_EQUAL(tensor_info(empty).device_index, 0);
    EXPECT_GPU_DENSE(tensor, VALUES(0, 0, 0));
    EXPECT_GPU_DENSE(empty, NONE);
    RELEASE(tensor, empty);
}

TEST(the_callers_current_device_is_left_alone) {
    if (!gpu_has_cards(2))
        return;
    OK(gpu_ops()->select(1));
    gw_tensor *other = gpu_take(vector_of(GW_FLOAT32, VALUES(1, 2)), 0);
    gw_tensor *current = zeros_on(-1, GW_FLOAT32, INTS(2));
    EXPECT_EQUAL(tensor_info(current).device_index, 1);
    OK(gw_tensor_copy(other, current, GW_STREAM_NONE));
    EXPECT_GPU_DENSE(current, VALUES(1, 2));
    RELEASE(other, current);
    int card = -1;
    OK(gpu_ops()->current(&card));
    EXPECT_EQUAL(card, 1);
}

TEST(copies_of_any_length_go_up_across_and_down) {
    const int64_t piece = 1 << 20, lengths[] = {1, piece, piece + 1, 2 * piece, 5 * piece - 3};
    for (int i = 0; i < COUNT(lengths); i++) {
        gw_tensor *start = tensor_zeros(GW_UINT8, INTS(lengths[i]));
        pattern_fill(GW_UINT8, (uint64_t)i, 0, 0, lengths[i], tensor_data(start));
        gw_tensor *across = gpu_take(gpu_copy_of(start, 0), 0), *end = host_copy_of(across);
        EXPECT_BITS(GW_UINT8, tensor_data(end), tensor_data(start), lengths[i]);
        RELEASE(start, across, end);
    }
}

TEST(a_copy_waits_for_the_callers_stream) {
    const gwi_stream stream = gpu_stream(0);
    gw_tensor *late = vector_of(GW_INT32, VALUES(4, 5)), *got = tensor_zeros(GW_INT32, INTS(2));
    gw_tensor *tensor = zeros_on(0, GW_INT32, INTS(2));
    gpu_write_late(stream, tensor, late);
    OK(gw_tensor_copy(tensor, got, stream.handle));
    EXPECT_DENSE(got, VALUES(4, 5));
    gpu_write_late(stream, tensor, late);
    tensor_fill(got, 6);
    OK(gw_tensor_copy(got, tensor, stream.handle));
    gpu_finish(stream);
    EXPECT_GPU_DENSE(tensor, VALUES(6, 6));
    RELEASE(late, got, tensor);
}

TEST(memory_that_is_not_where_it_is_said_to_be_is_refused) {
    float on_host[4];
    gw_tensor *tensor = zeros_on(0, GW_FLOAT32, INTS(4)), *first = NULL, *second;
    float *data = tensor_data(tensor);
    FAILS(wrap_on(0, on_host, 4, &first), GW_ERROR_ARGUMENT, "data", "not in the memory of GPU 0");
    FAILS(wrap_on(99, data, 4, &first), GW_ERROR_ARGUMENT, "GPU 99 does not exist");
    if (gpu_has_cards(2))
        FAILS(wrap_on(1, data, 4, &first), GW_ERROR_ARGUMENT, "not in the memory of GPU 1");
    EXPECT(first == NULL);
    OK(wrap_on(0, data, 3, &first));
    OK(wrap_on(0, data + 1, 3, &second));
    FAILS(gw_tensor_copy(first, second, 0), GW_ERROR_ARGUMENT, "overlap");
    RELEASE(first, second, tensor);
}

TEST(sparse_rows_stay_on_their_tables_device) {
    gw_tensor *table = gpu_take(sparse_of(GW_FLOAT32, 9, INTS(7, 2), VALUES(1, 2, 3, 4)), 0);
    gw_tensor *on_host = host_copy_of(table), *indices, *values, *host_indices, *host_values;
    OK(gw_tensor_get_rows(table, &indices, &values));
    OK(gw_tensor_get_rows(on_host, &host_indices, &host_values));
    EXPECT(tensor_info(indices).device == GW_DEVICE_CUDA);
    FAILS(gw_tensor_set_rows(table, host_indices, values), GW_ERROR_ARGUMENT, "indices", "GPU 0");
    FAILS(gw_tensor_set_rows(on_host, host_indices, values), GW_ERROR_ARGUMENT, "values", "GPU 0");
    FAILS(gw_tensor_wrap_rows(table, 2, tensor_data(indices), tensor_data(host_values)),
          GW_ERROR_ARGUMENT, "values", "GPU 0");
    EXPECT_GPU_ROWS(table, INTS(7, 2), VALUES(1, 2, 3, 4));
    RELEASE(table, on_host, indices, values, host_indices, host_values);
}

TEST(dlpack_carries_the_device_and_keeps_the_memory) {
    const int last = gpu_cards() - 1;
    for (gw_dlpack kind = GW_DLPACK_LEGACY; kind <= GW_DLPACK_VERSIONED; kind++) {
        gw_tensor *tensor = gpu_take(vector_of(GW_FLOAT16, VALUES(1, 2)), last), *back;
        void *managed, *data = tensor_data(tensor);
        OK(gw_tensor_to_dlpack(tensor, kind, &managed));
        RELEASE(tensor);
        OK(gw_tensor_from_dlpack(managed, kind, &back));
        EXPECT(tensor_data(back) == data && tensor_info(back).device_index == last);
        EXPECT_GPU_DENSE(back, VALUES(1, 2));
        RELEASE(back);
    }
}

TEST(running_out_of_device_memory_is_an_error_that_passes) {
    gw_tensor *tensor = NULL;
    FAILS(gw_tensor_create_on(GW_DEVICE_CUDA, 0, GW_DENSE, GW_UINT8, INTS(1LL << 44), &tensor),
          GW_ERROR_MEMORY, "GPU 0", "17592186044416 bytes for a tensor");
    tensor = zeros_on(0, GW_FLOAT32, INTS(1));
    EXPECT_GPU_DENSE(tensor, VALUES(0));
    RELEASE(tensor);
    if (gpu_controls())
        EXPECT_EQUAL(gpu_controls()->counts().bytes, 0);
}
