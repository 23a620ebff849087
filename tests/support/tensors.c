#include "tests/support/tensors.h"

#include <stdlib.h>
#include <string.h>

void release_all(int count, void *const *handles) {
    for (int i = 0; i < count; i++)
        OK(gw_release(handles[i]));
}

void *test_allocate(int64_t count, size_t size) {
    const size_t bytes = ((size_t)count * size / 64 + 1) * 64;
    void *memory = aligned_alloc(64, bytes);
    if (!memory)
        expect_fail("the test is out of memory");
    return memset(memory, 0, bytes);
}

/* Unmarked, so that a failure is reported at the line of the test that is reading the tensor. */
gw_tensor_info tensor_info(const gw_tensor *tensor) {
    gw_tensor_info info = {.size = sizeof info};
    expect_status("gw_tensor_describe()", gw_tensor_describe(tensor, &info), GW_OK, NULL);
    return info;
}

void *tensor_data(const gw_tensor *tensor) {
    return tensor_info(tensor).data;
}

double tensor_get(const gw_tensor *tensor, int64_t index) {
    const gw_tensor_info info = tensor_info(tensor);
    return element_get(info.dtype, info.data, index);
}

void tensor_fill(gw_tensor *tensor, double value) {
    const gw_tensor_info info = tensor_info(tensor);
    for (int64_t i = 0; i < info.elements; i++)
        element_set(info.dtype, info.data, i, value);
}

gw_tensor *tensor_zeros(gw_dtype dtype, int dimensions, const int64_t *shape) {
    gw_tensor *tensor = NULL;
    OK(gw_tensor_create(dtype, dimensions, shape, &tensor));
    return tensor;
}

static gw_tensor *holding(gw_tensor *tensor, const double *values) {
    const gw_tensor_info info = tensor_info(tensor);
    for (int64_t i = 0; i < info.elements; i++)
        element_set(info.dtype, info.data, i, values[i]);
    return tensor;
}

gw_tensor *vector_of(gw_dtype dtype, int count, const double *values) {
    return holding(tensor_zeros(dtype, INTS(count)), values);
}

gw_tensor *sparse_of(gw_dtype dtype, int64_t height, int rows, const int64_t *indices,
                     int value_count, const double *values) {
    const int64_t width = rows ? value_count / rows : 1;
    gw_tensor *tensor = NULL;
    OK(gw_tensor_create_sparse(dtype, INTS(height, width), &tensor));
    if (rows) {
        gw_tensor *row_indices = tensor_zeros(GW_INT64, INTS(rows));
        gw_tensor *row_values = holding(tensor_zeros(dtype, INTS(rows, width)), values);
        memcpy(tensor_data(row_indices), indices, (size_t)rows * sizeof *indices);
        OK(gw_tensor_set_rows(tensor, row_indices, row_values));
        RELEASE(row_indices, row_values);
    }
    return tensor;
}

static void expect_values(const char *text, const gw_tensor *tensor, int count,
                          const double *values) {
    for (int i = 0; i < count; i++)
        if (tensor_get(tensor, i) != values[i])
            expect_fail("value %d of %s is %.17g, not %.17g", i, text, tensor_get(tensor, i),
                        values[i]);
}

void expect_dense(const char *text, const gw_tensor *tensor, int count, const double *values) {
    expect_equal("the layout", tensor_info(tensor).layout, GW_DENSE);
    expect_equal("the element count", (double)tensor_info(tensor).elements, count);
    expect_values(text, tensor, count, values);
}

void expect_rows(const char *text, const gw_tensor *tensor, int rows, const int64_t *indices,
                 int value_count, const double *values) {
    const gw_tensor_info info = tensor_info(tensor);
    expect_equal("the layout", info.layout, GW_SPARSE);
    expect_equal("the row count", (double)info.rows, rows);
    expect_bits("the indices", GW_INT64, info.indices, indices, rows);
    expect_values(text, tensor, value_count, values);
}
