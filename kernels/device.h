/*
 * What the CUDA module gives the library. No vendor's type crosses this interface.
 *
 * Every function is thread safe, leaves the caller's current device as it was, and on failure has
 * set the thread's message. One that takes a `gwi_stream` only queues work there and returns. What
 * its arguments point to on the host is copied during the call, unless it is pinned memory.
 */
#pragma once

#include "kernels/kernels.h"
#include "kernels/launches.h"

enum { GWI_MOST_DEVICES = 64, GWI_MOST_REDUCE_OPERANDS = 480 };

/* A stream, and the device that it belongs to. */
typedef struct {
    int device;
    gw_stream handle;
} gwi_stream;

typedef struct gwi_event gwi_event;

typedef struct {
    char name[64];
    uint8_t uuid[16]; /* equal in all processes that see the same GPU */
} gwi_device_identity;

/*
 * target = source * scale, or target += source * scale, in fp32 or fp64 and rounded once to the
 * target's type. Integers and bool convert as in C, among themselves only, and ignore `scale`.
 * A plain copy keeps every bit. A null source is zeros.
 */
typedef struct {
    const void *source;
    void *target;
    size_t elements;
} gwi_transfer_span;

typedef struct {
    gw_dtype source_dtype, target_dtype;
    double scale;
    bool accumulate;
    size_t count;
    const gwi_transfer_span *spans; /* all go in as few launches as will hold them */
} gwi_convert_job;

/* Copies a strided tensor to `target`, in row-major order. */
typedef struct {
    size_t element_bytes;
    int dimensions;
    const int64_t *shape, *strides;
    const void *source;
    void *target;
} gwi_gather_job;

/*
 * Copies between a block and an array, which order a tensor's elements differently. `block` has
 * `count` of them from `first` on, in the order of these axes, innermost first. `array` has those
 * whose offset by `strides` is from `begin` up to `end`. Any that one lacks is left out. Either
 * side that is row-major may have its rows interleaved, and is then counted in that order.
 */
typedef struct {
    size_t element_bytes;
    int axes;
    size_t extents[GW_MAX_DIMENSIONS], strides[GW_MAX_DIMENSIONS];
    gwi_interleaving block_order, array_order;
    size_t first, count, begin, end;
    void *block, *array;
    bool into_array;
} gwi_rearrange_job;

/* The offset in the array of the block's element `at`, which may lie outside `begin` and `end`. */
GWI_ANYWHERE size_t gwi_rearranged_offset(const gwi_rearrange_job *job, size_t at) {
    size_t offset = 0, left = gwi_natural_offset(job->block_order, job->first + at);
    for (int axis = 0; axis < job->axes; left /= job->extents[axis++])
        offset += left % job->extents[axis] * job->strides[axis];
    return gwi_interleaved_offset(job->array_order, offset);
}

/* BLAS's gemm, on column-major matrices of fp32 or fp64: c = alpha * a * b + beta * c. */
typedef struct {
    gw_dtype dtype;
    bool transposes_a, transposes_b;
    int m, n, k;
    double alpha, beta;
    const void *a, *b;
    void *c;
    int lda, ldb, ldc;
} gwi_product_job;

enum { GWI_NORMALIZE_SCRATCH = 2048 }; /* bytes */

/* In device memory. `bad_index` is valid if `has_bad_index`, and the rows are then unusable. */
typedef struct {
    int64_t rows, has_bad_index, bad_index;
} gwi_merge_outcome;

/*
 * Sums rows of equal index, in the order they came and by gwi_row_sum_job's rule, and leaves them
 * in ascending order. The inputs are not written. The outputs have room for `rows` rows.
 */
typedef struct {
    gw_dtype input_dtype, output_dtype;
    double scale;
    size_t rows, width, table_rows;
    const int64_t *indices;
    const void *values;
    int64_t *merged_indices;
    void *merged_values;
    gwi_merge_outcome *outcome;
} gwi_merge_job;

typedef struct {
    /* GW_ERROR_UNAVAILABLE if there is no driver or no GPU. */
    gw_status (*count)(int *devices);
    gw_status (*identify)(int device, gwi_device_identity *identity);
    /* The thread's, or -1 if it has never selected one. */
    gw_status (*current)(int *device);
    /* The exception: it does change the current device, and so is for the library's own threads. */
    gw_status (*select)(int device);
    /* Calls `body` with `device` current, for libraries that read that. */
    gw_status (*run_on)(int device, gw_status (*body)(void *user), void *user);
    /* Else each would be loaded by its first launch, which may then wait for the whole device. */
    gw_status (*load_kernels)(int device);
    /* Whose memory holds `address`, as `device` sees it: a device's index, or -1. */
    gw_status (*locate)(int device, const void *address, int *owner);

    /* The memory is not zeroed, and other streams may use it only after an event. */
    gw_status (*allocate)(gwi_stream stream, size_t bytes, const char *purpose, void **memory);
    void (*free)(gwi_stream stream, void *memory);
    gw_status (*allocate_pinned)(int device, size_t bytes, const char *purpose, void **memory);
    /* It may wait for all work on the device. */
    void (*free_pinned)(int device, void *memory);

    /* A stream that does not synchronize with the default stream. */
    gw_status (*stream_create)(int device, gwi_stream *stream);
    void (*stream_destroy)(gwi_stream stream);
    gw_status (*event_create)(int device, gwi_event **event);
    void (*event_destroy)(gwi_event *event);
    gw_status (*record)(gwi_stream stream, gwi_event *event);
    /* Holds back later work in `stream` until the event's latest record has been reached. */
    gw_status (*wait)(gwi_stream stream, gwi_event *event);
    /* GW_OK, GW_PENDING or the device's failure. Nothing here blocks: callers poll a deadline. */
    gw_status (*query)(gwi_event *event);

    /* Each side is memory of the stream's device, or pinned memory. */
    gw_status (*copy)(gwi_stream stream, void *target, const void *source, size_t bytes);
    /* The same from another GPU, whose memory `copy` may be unable to reach. */
    gw_status (*copy_across)(gwi_stream stream, void *target, int source_device, const void *source,
                             size_t bytes);
    gw_status (*zero)(gwi_stream stream, void *target, size_t bytes);
    gw_status (*convert)(gwi_stream stream, const gwi_convert_job *job);
    gw_status (*gather)(gwi_stream stream, const gwi_gather_job *job);
    gw_status (*rearrange)(gwi_stream stream, const gwi_rearrange_job *job);
    /* gwi_kernels.reduce, with the same bits, for up to GWI_MOST_REDUCE_OPERANDS addresses. */
    gw_status (*reduce)(gwi_stream stream, const gwi_reduce_job *job, size_t elements);
    gw_status (*merge_rows)(gwi_stream stream, const gwi_merge_job *job);
    /* gwi_kernels.bags for `count` bags. The job's arrays are in device memory too. */
    gw_status (*bags)(gwi_stream stream, const gwi_bag_job *job, size_t count);
    /* Loads cuBLAS for the next function. It may wait for the device. */
    gw_status (*open_blas)(int device);
    gw_status (*multiply)(gwi_stream stream, const gwi_product_job *job);
    /* Divides fp32 or fp64 values by their L2 norm, or by `least` if that is larger. */
    gw_status (*normalize)(gwi_stream stream, gw_dtype dtype, void *values, size_t count,
                           double least, void *scratch);
    /* Adds a hash of some 16-bit words to `*sum`, which is in device memory too. */
    gw_status (*fingerprint)(gwi_stream stream, const void *data, size_t bytes, uint64_t *sum);

    /*
     * Goes behind a launch of NCCL's, and counts it as finished. If an abort has spoilt it, the
     * bytes of its `outputs` all become 0xff, which is a NaN in every floating-point type.
     */
    gw_status (*end_launch)(gwi_stream stream, gwi_launch_mark launch, const gwi_output *outputs,
                            size_t count);

    const struct gwi_device_step_ops *step; /* kernels/device_step.h */
} gwi_device_ops;

/* The module's file, which lies beside the library's, and the one symbol that it exports. */
#define GWI_DEVICE_MODULE_FILE "gradwire-cuda.so"
#define GWI_DEVICE_ENTRY       "gwi_cuda_entry"

typedef struct {
    const char *version; /* of Gradwire: the rest of this interface may change with it */
    int cuda_version;    /* 1000 * major + 10 * minor */
    void (*attach)(void (*set_message)(const char *message));
    const gwi_device_ops *ops;
} gwi_device_entry;
