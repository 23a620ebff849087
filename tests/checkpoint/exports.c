/* Verifying and exporting. An export is compared, byte by byte, with what the format prescribes. */
#include "tests/checkpoint/files.h"
#include "tests/checkpoint/trainer.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static gw_checkpoint_reader *reader_of(gw_group *group, const test_path *folder) {
    gw_checkpoint_reader *reader;
    OK(gw_checkpoint_reader_create(group, folder->text, &reader));
    return reader;
}

static gw_export_options options_of(int64_t max_file_bytes, int64_t dtype) {
    gw_export_options options;
    OK(gw_export_options_init(&options, sizeof options));
    options.max_file_bytes = max_file_bytes;
    options.dtype = dtype;
    return options;
}

/* Checks a file's header, which lacks its metadata here, and returns its data for free(). */
static void *data_of(const test_path *folder, const char *name, const char *entries, size_t bytes) {
    const test_path path = path_in(folder, name);
    size_t size;
    uint64_t header;
    char *text = file_read(&path, &size), wanted[1024];
    const int length = snprintf(wanted, sizeof wanted,
                                "{\"__metadata__\":{\"format\":\"pt\"},%s}       ", entries);
    memcpy(&header, text, 8);
    EXPECT_THAT(header == (size_t)length / 8 * 8 && memcmp(text + 8, wanted, header) == 0,
                "the header is %.*s", (int)header, text + 8);
    EXPECT_EQUAL(size, 8 + header + bytes);
    return memmove(text, text + 8 + header, bytes);
}

/* Vectors of 4 float32, which are 10 times their number + 0 to 3. A null key ties its neighbours.
 */
static void save_vectors(gw_group *group, const test_path *folder, const char *const *keys,
                         int count) {
    gw_checkpoint *checkpoint;
    gw_tensor *tensor = NULL;
    OK(gw_checkpoint_create(group, &checkpoint));
    for (int i = 0; i < count; i++) {
        if (!keys[i])
            continue;
        if (i == 0 || keys[i - 1]) {
            RELEASE(tensor);
            tensor = vector_of(GW_FLOAT32, VALUES(10 * i, 10 * i + 1, 10 * i + 2, 10 * i + 3));
        }
        OK(gw_checkpoint_add_tensor(checkpoint, keys[i], tensor));
    }
    OK(gw_checkpoint_save(checkpoint, folder->text));
    RELEASE(tensor, checkpoint);
}

#define KEYS(...) (const char *[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__}))
#define VECTOR(key, from, to)                                                                      \
    "\"" key "\":{\"dtype\":\"F32\",\"shape\":[4],\"data_offsets\":[" #from "," #to "]}"

static void expect_export(gw_group *group, const char *const *keys, int count, const char *entries,
                          size_t bytes) {
    const test_path folder = folder_create(NULL), out = path_in(&folder, "out");
    save_vectors(group, &folder, keys, count);
    gw_checkpoint_reader *reader = reader_of(group, &folder);
    OK(gw_checkpoint_reader_export(reader, out.text, NULL));
    EXPECT_EQUAL(folder_find(&out, "*", NULL), 1);
    free(data_of(&out, "model.safetensors", entries, bytes));
    RELEASE(reader);
    folder_remove(NULL, &folder);
}

RANK_TEST(an_export_has_each_weight_once_under_the_models_key, .ranks = {1}, .shm_only = true) {
    gw_group *world = self->world;
    expect_export(world,
                  KEYS("embed", NULL, "head", "torch.rank12", "a.torch.state", "torch.values",
                       "torch.groups"),
                  VECTOR("embed", 0, 16), 16);
    expect_export(world, KEYS("pytorch.state", "torch.rank", "torch.rank1.w"),
                  VECTOR("pytorch.state", 0, 16) "," VECTOR("torch.rank", 16,
                                                            32) "," VECTOR("torch.rank1.w", 32, 48),
                  48);
    expect_export(world, KEYS("e@rank0", "e@rank1"),
                  VECTOR("e@rank0", 0, 16) "," VECTOR("e@rank1", 16, 32), 32);
    expect_export(world, KEYS("stages.0.a", "stages.10.b", "stages.0.torch.rank0"),
                  VECTOR("a", 0, 16) "," VECTOR("b", 16, 32), 32);
    expect_export(world, KEYS("stages.0.a", "stages.1.a"),
                  VECTOR("stages.0.a", 0, 16) "," VECTOR("stages.1.a", 16, 32), 32);
    expect_export(world, KEYS("stages.0.0.a", "stages.1.1.a"),
                  VECTOR("stages.0.0.a", 0, 16) "," VECTOR("stages.1.1.a", 16, 32), 32);
    expect_export(world, KEYS("stages.0.a", "stem"),
                  VECTOR("stages.0.a", 0, 16) "," VECTOR("stem", 16, 32), 32);
}

RANK_TEST(a_split_export_has_an_index_and_mixes_with_no_other, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self), out = folder_create(self),
                    config = path_in(&out, "config.json"),
                    index = path_in(&out, "model.safetensors.index.json");
    save_vectors(self->world, &folder, KEYS("a", "b", "c"));
    gw_checkpoint_reader *reader = reader_of(self->world, &folder);
    const gw_export_options options = options_of(32, 0);
    file_write(&config, "{}", 2);
    OK(gw_checkpoint_reader_export(reader, out.text, &options));
    float *data = data_of(&out, "model-00001-of-00002.safetensors",
                          VECTOR("a", 0, 16) "," VECTOR("b", 16, 32), 32);
    EXPECT_BITS(GW_FLOAT32, data, ((float[]){0, 1, 2, 3, 10, 11, 12, 13}), 8);
    free(data);
    free(data_of(&out, "model-00002-of-00002.safetensors", VECTOR("c", 0, 16), 16));
    size_t size;
    char *text = file_read(&index, &size);
    EXPECT(
        strcmp(
            text,
            "{\"metadata\":{\"total_size\":48},\"weight_map\":{"
            "\"a\":\"model-00001-of-00002.safetensors\",\"b\":\"model-00001-of-00002.safetensors\","
            "\"c\":\"model-00002-of-00002.safetensors\"}}\n") == 0);
    free(text);
    EXPECT(unlink(index.text) == 0);
    FAILS(gw_checkpoint_reader_export(reader, out.text, NULL), GW_ERROR_ARGUMENT,
          "-of-00002.safetensors exists");
    EXPECT_EQUAL(folder_find(&out, "*", NULL), 3);
    RELEASE(reader);
    folder_remove(self, &folder);
    folder_remove(self, &out);
}

RANK_TEST(a_failed_export_leaves_nothing, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self), out = path_in(&folder, "out");
    gw_tensor *small = vector_of(GW_FLOAT32, VALUES(1)),
              *large = tensor_zeros(GW_FLOAT32, INTS(1000));
    gw_checkpoint *checkpoint;
    tensor_fill(large, 1e6);
    OK(gw_checkpoint_create(self->world, &checkpoint));
    OK(gw_checkpoint_add_tensor(checkpoint, "small", small));
    OK(gw_checkpoint_add_tensor(checkpoint, "large", large));
    OK(gw_checkpoint_save(checkpoint, folder.text));
    gw_checkpoint_reader *reader = reader_of(self->world, &folder);
    static const struct {
        int64_t max_file_bytes, dtype;
        gw_status status;
        const char *complaint;
    } cases[] = {{0, 0, GW_ERROR_ARGUMENT, "max_file_bytes is 0"},
                 {1, GW_INT8, GW_ERROR_ARGUMENT, "floating"},
                 {1, (1LL << 32) + GW_FLOAT32, GW_ERROR_ARGUMENT, "does not exist"},
                 {1, GW_FLOAT16, GW_ERROR_MISMATCH, "too large for float16"},
                 {1, 0, GW_ERROR_SYSTEM, "cannot write"}};
    struct rlimit before;
    EXPECT(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &before) == 0);
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000, before.rlim_max}) == 0);
    for (int i = 0; i < COUNT(cases); i++) {
        const gw_export_options options = options_of(cases[i].max_file_bytes, cases[i].dtype);
        FAILS(gw_checkpoint_reader_export(reader, out.text, &options), cases[i].status,
              cases[i].complaint);
        EXPECT_EQUAL(folder_find(&folder, "out", NULL), 0);
    }
    EXPECT(setrlimit(RLIMIT_FSIZE, &before) == 0);
    RELEASE(reader, checkpoint, small, large);
    folder_remove(self, &folder);
}

/* In the new type, it takes two windows, the first of which ends in mid-row. */
enum { ROWS = 42019, WIDTH = 101 };

static float value_at(int64_t row, int64_t column) {
    return (float)(row * WIDTH + column);
}

/* Null `strides` make a table. */
static gw_sharding *sharding_of(gw_group *group, const int64_t *strides) {
    gw_sharding *sharding;
    gw_tensor *weights;
    OK(gw_sharding_create(group, NULL, &sharding));
    if (strides) {
        OK(gw_sharding_add_unit(sharding, "unit", NULL));
        OK(gw_sharding_add_tensor(sharding, GW_FLOAT32, INTS(ROWS, WIDTH), strides, NULL));
        OK(gw_sharding_commit(sharding));
        OK(gw_sharding_gather(sharding, 0, GW_STREAM_NONE));
        OK(gw_sharding_weights(sharding, 0, &weights));
    } else {
        OK(gw_sharding_add_table(sharding, "table", GW_FLOAT32, ROWS, WIDTH, NULL, NULL));
        OK(gw_sharding_commit(sharding));
        weights = tensor_zeros(GW_FLOAT32, INTS(ROWS, WIDTH));
    }
    float *data = tensor_data(weights);
    for (int64_t row = 0; row < ROWS; row++)
        for (int64_t column = 0; column < WIDTH; column++)
            data[strides ? row * strides[0] + column * strides[1] : row * WIDTH + column] =
                value_at(row, column);
    OK(strides ? gw_sharding_commit_writes(sharding, 1, (int32_t[]){0}, 0, GW_STREAM_NONE)
               : gw_sharding_write_rows(sharding, 0, 0, weights, 0, GW_STREAM_NONE));
    RELEASE(weights);
    return sharding;
}

static void expect_whole(gw_checkpoint_reader *reader, const test_path *out) {
    const gw_export_options options = options_of(1, GW_FLOAT64);
    OK(gw_checkpoint_reader_verify(reader));
    OK(gw_checkpoint_reader_export(reader, out->text, &options));
    double *data =
        data_of(out, "model.safetensors",
                "\"w\":{\"dtype\":\"F64\",\"shape\":[42019,101],\"data_offsets\":[0,33951352]}",
                sizeof(double) * ROWS * WIDTH);
    int64_t at = 0;
    while (at < ROWS * WIDTH && data[at] == value_at(at / WIDTH, at % WIDTH))
        at++;
    EXPECT_EQUAL(at, ROWS * WIDTH);
    free(data);
}

RANK_TEST(slices_in_any_order_are_exported_row_major, .ranks = {3}, .placements = {"011"}) {
    const int64_t *const orders[] = {(int64_t[]){WIDTH, 1}, (int64_t[]){1, ROWS}, NULL};
    for (int i = 0; i < COUNT(orders); i++) {
        expect_note("order %d", i);
        const test_path folder = folder_create(self), out = path_in(&folder, "out");
        gw_sharding *sharding = sharding_of(self->world, orders[i]);
        gw_parameters *list;
        gw_checkpoint *checkpoint;
        OK(gw_parameters_create(self->world, &list));
        OK(gw_parameters_add_sharded(list, "w", sharding, 0, orders[i] ? GW_DENSE : GW_SPARSE,
                                     NULL));
        OK(gw_parameters_commit(list));
        OK(gw_checkpoint_create(self->world, &checkpoint));
        OK(gw_checkpoint_add_parameters(checkpoint, "", list));
        OK(gw_checkpoint_save(checkpoint, folder.text));
        gw_checkpoint_reader *reader = reader_of(self->world, &folder);
        if (self->rank == 2)
            expect_whole(reader, &out);
        RELEASE(reader, checkpoint, list, sharding);
        folder_remove(self, &folder);
    }
}

/* Each round damages one byte of the file, so that header, weights and state all get their turn. */
RANK_TEST(verifying_finds_damage_anywhere, .ranks = {2}, .shm_only = true) {
    const test_path folder = folder_create(self);
    test_trainer trainer = trainer_create(
        self->world, (test_recipe){.rule = GW_ADAM, .dtype = GW_BFLOAT16, .shard = true});
    trainer_run(&trainer, 1);
    OK(gw_checkpoint_set_value(trainer.checkpoint, "epoch", "3"));
    OK(gw_checkpoint_save(trainer.checkpoint, folder.text));
    gw_checkpoint_reader *reader = reader_of(self->world, &folder);
    gw_checkpoint_reader_info info = {.size = sizeof info};
    const char *key;
    OK(gw_checkpoint_reader_describe(reader, &info));
    EXPECT(info.version == 2 && info.files == 2 && info.values == 1);
    EXPECT_EQUAL(info.bytes, folder_bytes(&folder, "*.safetensors"));
    OK(gw_checkpoint_reader_value_key(reader, 0, &key));
    EXPECT(strcmp(key, "epoch") == 0);
    FAILS(gw_checkpoint_reader_value_key(reader, 1, &key), GW_ERROR_ARGUMENT, "has 1 values");
    rank_meet(self);
    if (self->rank == 0) {
        test_path file;
        size_t size;
        EXPECT(folder_find(&folder, "*1.safetensors", &file));
        char *bytes = file_read(&file, &size);
        const int descriptor = open(file.text, O_WRONLY); /* the file that the reader holds */
        for (off_t at = 0; at < (off_t)size; at += (off_t)size / 97 + 1) {
            expect_note("byte %lld", (long long)at);
            EXPECT(pwrite(descriptor, &(char){(char)(bytes[at] ^ 1)}, 1, at) == 1);
            FAILS(gw_checkpoint_reader_verify(reader), GW_ERROR_CORRUPT,
                  "1.safetensors was altered");
            EXPECT(pwrite(descriptor, bytes + at, 1, at) == 1);
        }
        OK(gw_checkpoint_reader_verify(reader));
        close(descriptor);
        free(bytes);
    }
    RELEASE(reader);
    trainer_free(&trainer);
    folder_remove(self, &folder);
}
