/* Short ways to make tensors and to check what they hold. */
#pragma once

#include "tests/support/expect.h"
#include "tests/support/reference.h"

/* Each stands for two arguments: a count and an array. */
#define INTS(...)   COUNT(((int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})
#define VALUES(...) COUNT(((double[]){__VA_ARGS__})), ((const double[]){__VA_ARGS__})
#define NONE        0, NULL

#define RELEASE(...) release_all(COUNT(((void *[]){__VA_ARGS__})), (void *[]){__VA_ARGS__})
void release_all(int count, void *const *handles);

/* Memory for free(). It does not come from calloc(), which the allocation tests count. */
void *test_allocate(int64_t count, size_t size);

gw_tensor_info tensor_info(const gw_tensor *tensor);
void *tensor_data(const gw_tensor *tensor);
/* An element, by its place in memory. */
double tensor_get(const gw_tensor *tensor, int64_t index);
void tensor_fill(gw_tensor *tensor, double value);

gw_tensor *tensor_zeros(gw_dtype dtype, int dimensions, const int64_t *shape);
gw_tensor *vector_of(gw_dtype dtype, int count, const double *values);
/* A sparse tensor for a table of height x (value_count / rows, or 1), owning a copy of its rows. */
gw_tensor *sparse_of(gw_dtype dtype, int64_t height, int rows, const int64_t *indices,
                     int value_count, const double *values);

/* EXPECT_DENSE(tensor, VALUES(...)) and EXPECT_ROWS(tensor, INTS(...), VALUES(...)) are exact. */
#define EXPECT_DENSE(tensor, ...) EXPECT_AT(expect_dense, #tensor, tensor, __VA_ARGS__)
#define EXPECT_ROWS(tensor, ...)  EXPECT_AT(expect_rows, #tensor, tensor, __VA_ARGS__)
void expect_dense(const char *text, const gw_tensor *tensor, int count, const double *values);
void expect_rows(const char *text, const gw_tensor *tensor, int rows, const int64_t *indices,
                 int value_count, const double *values);
