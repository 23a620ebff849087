/* gradwire checkpoint show. The text is made from the JSON, so the two cannot disagree. */
#include "cli/checkpoint.h"

#include <regex.h>
#include <stdbool.h>
#include <string.h>

enum { LONGEST_VALUE = 100 };

static const struct {
    const char *name;
    int bytes;
} dtypes[] = {
    [0] = {"unknown", 0},          [GW_FLOAT64] = {"float64", 8},   [GW_FLOAT32] = {"float32", 4},
    [GW_FLOAT16] = {"float16", 2}, [GW_BFLOAT16] = {"bfloat16", 2}, [GW_INT8] = {"int8", 1},
    [GW_INT16] = {"int16", 2},     [GW_INT32] = {"int32", 4},       [GW_INT64] = {"int64", 8},
    [GW_UINT8] = {"uint8", 1},     [GW_UINT16] = {"uint16", 2},     [GW_UINT32] = {"uint32", 4},
    [GW_UINT64] = {"uint64", 8},   [GW_BOOL] = {"bool", 1},
};

static size_t place_of(gw_dtype dtype) {
    return (size_t)dtype < sizeof dtypes / sizeof *dtypes ? (size_t)dtype : 0;
}

const char *dtype_name(gw_dtype dtype) {
    return dtypes[place_of(dtype)].name;
}

void print_size(int64_t bytes) {
    static const char multiples[] = "kMGTPE";
    double size = (double)bytes;
    int power = 0;
    for (; size >= 999.95; power++)
        size /= 1000;
    if (power)
        printf("%.1f %cB", size, multiples[power - 1]);
    else
        printf("%lld bytes", (long long)bytes);
}

enum { WEIGHTS, STATE, INTERNAL, KINDS };
static const char *const kinds[] = {"weights", "state", "internal"};

typedef struct {
    uint64_t tensors, elements, bytes;
} total;

static json_t *describe_tensor(const gw_saved_tensor *tensor, int kind, total *sum) {
    json_t *shape = json_array();
    uint64_t elements = 1;
    bool is_whole = true;
    for (int i = 0; i < tensor->dimensions; i++) {
        is_whole &= json_array_append_new(shape, json_integer(tensor->shape[i])) == 0;
        elements *= (uint64_t)tensor->shape[i];
    }
    const uint64_t bytes = elements * (uint64_t)dtypes[place_of(tensor->dtype)].bytes;
    *sum = (total){sum->tensors + 1, sum->elements + elements, sum->bytes + bytes};
    json_t *made =
        json_pack("{ss ss sO sI}", "kind", kinds[kind], "dtype", dtype_name(tensor->dtype), "shape",
                  is_whole ? shape : NULL, "bytes", (json_int_t)bytes);
    json_decref(shape);
    return made;
}

/* Takes over `value`. If memory has run out, the object becomes null. */
static void put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) == 0)
        return;
    json_decref(*object);
    *object = NULL;
}

static gw_status list_tensors(const gw_checkpoint_reader *reader, json_t **tensors, total *totals) {
    regex_t internal; /* what gwt.save adds */
    if (regcomp(&internal, "(^|\\.)torch\\.(values|state|groups|rank[0-9]+)$",
                REG_EXTENDED | REG_NOSUB))
        return GW_OK;
    *tensors = json_object();
    int32_t count = 0;
    gw_status status = gw_checkpoint_reader_count(reader, &count);
    for (int32_t index = 0; index < count; index++) {
        gw_saved_tensor tensor = {.size = sizeof tensor};
        if ((status = gw_checkpoint_reader_get(reader, index, &tensor)) != GW_OK)
            break;
        const int kind = tensor.is_state                              ? STATE
                         : regexec(&internal, tensor.key, 0, NULL, 0) ? WEIGHTS
                                                                      : INTERNAL;
        put(tensors, tensor.key, describe_tensor(&tensor, kind, &totals[kind]));
    }
    regfree(&internal);
    return status;
}

static gw_status list_values(const gw_checkpoint_reader *reader, int64_t count, json_t **values) {
    *values = json_object();
    for (int32_t index = 0; index < count; index++) {
        const char *key, *value;
        gw_status status = gw_checkpoint_reader_value_key(reader, index, &key);
        if (status == GW_OK)
            status = gw_checkpoint_reader_get_value(reader, key, &value);
        if (status != GW_OK)
            return status;
        put(values, key, json_string(value));
    }
    return GW_OK;
}

gw_status describe_checkpoint(const gw_checkpoint_reader *reader, json_t **description) {
    gw_checkpoint_reader_info info = {.size = sizeof info};
    total totals[KINDS] = {{0}};
    json_t *tensors = NULL, *values = NULL;
    gw_status status = gw_checkpoint_reader_describe(reader, &info);
    if (status == GW_OK)
        status = list_tensors(reader, &tensors, totals);
    if (status == GW_OK)
        status = list_values(reader, info.values, &values);
    *description = json_pack("{sI sI sI}", "version", (json_int_t)info.version, "files",
                             (json_int_t)info.files, "bytes", (json_int_t)info.bytes);
    for (int kind = 0; kind < KINDS; kind++)
        put(description, kinds[kind],
            json_pack("{sI sI sI}", "tensors", (json_int_t)totals[kind].tensors, "elements",
                      (json_int_t)totals[kind].elements, "bytes", (json_int_t)totals[kind].bytes));
    put(description, "tensors", tensors);
    put(description, "values", values);
    return status;
}

static long long number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void print_totals(const json_t *description) {
    const long long version = number_at(description, "version");
    long long unlisted = number_at(description, "bytes");
    printf("version   %lld%s\nfiles     %lld, ", version, version ? "" : ": plain safetensors",
           number_at(description, "files"));
    print_size(unlisted);
    for (int kind = 0; kind < KINDS; kind++) {
        const json_t *sum = json_object_get(description, kinds[kind]);
        if (kind == INTERNAL && !number_at(sum, "tensors"))
            continue;
        printf("\n%-9s %lld tensors, %lld %s, ", kinds[kind], number_at(sum, "tensors"),
               number_at(sum, "elements"), kind == WEIGHTS ? "parameters" : "elements");
        print_size(number_at(sum, "bytes"));
        unlisted -= number_at(sum, "bytes");
    }
    if (!version) {
        printf("\nunlisted  ");
        print_size(unlisted);
        printf(": headers, and any tensors of types that Gradwire lacks");
    }
    printf("\n");
}

static void print_tensor(const char *key, const json_t *tensor) {
    const json_t *shape = json_object_get(tensor, "shape");
    printf("  %-8s  %-8s  ", json_string_value(json_object_get(tensor, "kind")),
           json_string_value(json_object_get(tensor, "dtype")));
    int width = printf("[");
    for (size_t i = 0; i < json_array_size(shape); i++)
        width += printf("%s%lld", i ? ", " : "",
                        (long long)json_integer_value(json_array_get(shape, i)));
    printf("]%*s  ", width < 17 ? 17 - width : 0, "");
    print_text(stdout, key, SIZE_MAX);
    printf("\n");
}

void print_description(json_t *description) {
    json_t *tensors = json_object_get(description, "tensors"),
           *values = json_object_get(description, "values"), *each;
    const char *key;
    print_totals(description);
    printf("%s", json_object_size(tensors) ? "\ntensors\n" : "");
    json_object_foreach(tensors, key, each) {
        print_tensor(key, each);
    }
    printf("%s", json_object_size(values) ? "\nvalues\n" : "");
    json_object_foreach(values, key, each) {
        printf("  ");
        print_text(stdout, key, SIZE_MAX);
        printf(" = ");
        print_text(stdout, json_string_value(each), LONGEST_VALUE);
        printf("\n");
    }
}
