/* DLPack in and out. The structs are declared here, apart from the library's. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1 };

static const uint8_t codes[] = {
    [GW_FLOAT64] = DL_FLOAT,   [GW_FLOAT32] = DL_FLOAT, [GW_FLOAT16] = DL_FLOAT,
    [GW_BFLOAT16] = DL_BFLOAT, [GW_INT8] = DL_INT,      [GW_INT16] = DL_INT,
    [GW_INT32] = DL_INT,       [GW_INT64] = DL_INT,     [GW_UINT8] = DL_UINT,
    [GW_UINT16] = DL_UINT,     [GW_UINT32] = DL_UINT,   [GW_UINT64] = DL_UINT,
    [GW_BOOL] = DL_BOOL};

static int deletions;
static int64_t memory[8], shape[] = {2, 3}, transposed[] = {1, 2};

static void delete_legacy(dl_legacy *self) {
    EXPECT(self->manager == &deletions);
    deletions++;
}

static void delete_versioned(dl_versioned *self) {
    EXPECT(self->manager == &deletions);
    deletions++;
}

static dl_versioned foreign(gw_dtype dtype) {
    const uint8_t bits = (uint8_t)(8 * dtype_bytes(dtype));
    const dl_tensor tensor = {memory, GW_DEVICE_CPU, 0, 2, codes[dtype], bits, 1, shape, NULL, 8};
    return (dl_versioned){1, 0, &deletions, delete_versioned, 0, tensor};
}

static dl_tensor *inside(void *managed, gw_dlpack kind) {
    return kind == GW_DLPACK_LEGACY ? &((dl_legacy *)managed)->tensor
                                    : &((dl_versioned *)managed)->tensor;
}

static void delete_export(void *managed, gw_dlpack kind) {
    if (kind == GW_DLPACK_LEGACY)
        ((dl_legacy *)managed)->deleter(managed);
    else
        ((dl_versioned *)managed)->deleter(managed);
}

static void round_trip(gw_dtype dtype, gw_dlpack in, gw_dlpack out) {
    expect_note("dtype %d, kind %d in, kind %d out", dtype, in, out);
    dl_versioned versioned = foreign(dtype);
    versioned.tensor.strides = dtype % 2 ? transposed : NULL;
    dl_legacy legacy = {versioned.tensor, &deletions, delete_legacy};
    const int64_t *strides = dtype % 2 ? transposed : (const int64_t[]){3, 1};
    gw_tensor *tensor = NULL;
    deletions = 0;
    OK(gw_tensor_from_dlpack(in == GW_DLPACK_LEGACY ? (void *)&legacy : &versioned, in, &tensor));
    const gw_tensor_info info = tensor_info(tensor);
    EXPECT(info.dtype == dtype && info.data == &memory[1] && info.dimensions == 2);
    EXPECT_BITS(GW_INT64, info.strides, strides, 2);

    void *managed = NULL;
    OK(gw_tensor_to_dlpack(tensor, out, &managed));
    RELEASE(tensor);
    const dl_tensor *got = inside(managed, out);
    EXPECT(out == GW_DLPACK_LEGACY || ((dl_versioned *)managed)->major == 1);
    EXPECT((char *)got->data + got->byte_offset == (char *)&memory[1]);
    EXPECT(got->code == codes[dtype] && got->bits == legacy.tensor.bits && got->lanes == 1);
    EXPECT(got->device_type == GW_DEVICE_CPU && got->ndim == 2);
    EXPECT_BITS(GW_INT64, got->shape, shape, 2);
    EXPECT_BITS(GW_INT64, got->strides, strides, 2);
    EXPECT_EQUAL(deletions, 0);
    delete_export(managed, out);
    EXPECT_EQUAL(deletions, 1);
}

TEST(every_type_passes_through_both_structs_without_a_copy) {
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BOOL; dtype++)
        for (int kinds = 0; kinds < 4; kinds++)
            round_trip(dtype, kinds % 2, kinds / 2);
}

TEST(read_only_memory_stays_read_only) {
    dl_versioned given = foreign(GW_FLOAT32);
    given.flags = DL_READ_ONLY;
    given.deleter = NULL;
    gw_tensor *tensor = NULL;
    void *managed = NULL;
    OK(gw_tensor_from_dlpack(&given, GW_DLPACK_VERSIONED, &tensor));
    EXPECT_EQUAL(tensor_info(tensor).read_only, 1);
    /* The legacy struct has no way to say so. */
    EXPECT(gw_tensor_to_dlpack(tensor, GW_DLPACK_LEGACY, &managed) != GW_OK && !managed);
    OK(gw_tensor_to_dlpack(tensor, GW_DLPACK_VERSIONED, &managed));
    EXPECT_EQUAL(((dl_versioned *)managed)->flags, DL_READ_ONLY);
    delete_export(managed, GW_DLPACK_VERSIONED);
    RELEASE(tensor);
}

#define REFUSED_WITH(change, status, ...)                                                          \
    (given = foreign(GW_FLOAT32), given.change,                                                    \
     FAILS(gw_tensor_from_dlpack(&given, GW_DLPACK_VERSIONED, &tensor), status, __VA_ARGS__))

TEST(a_refused_import_stays_with_its_owner) {
    dl_versioned given;
    gw_tensor *tensor = NULL;
    deletions = 0;
    REFUSED_WITH(major = 2, GW_ERROR_UNSUPPORTED, "version", "2");
    REFUSED_WITH(tensor.code = DL_COMPLEX, GW_ERROR_UNSUPPORTED, "type", "5");
    REFUSED_WITH(tensor.lanes = 4, GW_ERROR_UNSUPPORTED, "lanes");
    REFUSED_WITH(tensor.device_type = 7, GW_ERROR_UNSUPPORTED, "device", "7");
    REFUSED_WITH(tensor.ndim = -1, GW_ERROR_ARGUMENT, "-1");
    REFUSED_WITH(tensor.shape = NULL, GW_ERROR_ARGUMENT, "shape");
    FAILS(gw_tensor_from_dlpack(&given, 9, &tensor), GW_ERROR_ARGUMENT, "kind", "9");
    FAILS(gw_tensor_from_dlpack(NULL, GW_DLPACK_LEGACY, &tensor), GW_ERROR_ARGUMENT, "null");
    EXPECT(tensor == NULL && deletions == 0);

    void *managed = NULL;
    tensor = sparse_of(GW_FLOAT32, 4, NONE, NONE);
    FAILS(gw_tensor_to_dlpack(tensor, GW_DLPACK_VERSIONED, &managed), GW_ERROR_UNSUPPORTED,
          "sparse");
    RELEASE(tensor);
}
