/* What a checkpoint costs on the disk and in memory, and its limits. */
#include "tests/checkpoint/files.h"
#include "tests/support/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MIB = 1 << 20 };

/* Tables of one column, which a sharded optimizer cuts by rows. */
typedef struct {
    gw_parameters *list;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint;
} tables;

static tables tables_create(gw_group *group, int count, int64_t rows, gw_dtype dtype,
                            gw_rule kind) {
    tables made;
    OK(gw_parameters_create(group, &made.list));
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "table%d", i);
        gw_tensor *weights = tensor_zeros(dtype, INTS(rows, 1));
        tensor_fill(weights, 0.1);
        OK(gw_parameters_add(made.list, name, weights, GW_SPARSE, NULL));
        RELEASE(weights);
    }
    OK(gw_parameters_commit(made.list));
    OK(gw_reducer_create(made.list, NULL, &made.reducer));
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_optimizer_options_init(&options, sizeof options));
    options.shard = true;
    OK(gw_optimizer_create(made.list, &options, &made.optimizer));
    OK(gw_rule_options_init(&rule, sizeof rule, kind));
    rule.initial_accumulator = kind == GW_ADAGRAD ? 0.5 : 0;
    OK(gw_optimizer_add_group(made.optimizer, &rule, count, NULL, NULL));
    OK(gw_checkpoint_create(group, &made.checkpoint));
    OK(gw_checkpoint_add_parameters(made.checkpoint, "", made.list));
    OK(gw_checkpoint_add_optimizer(made.checkpoint, "", made.optimizer));
    return made;
}

static void tables_free(tables *self) {
    RELEASE(self->checkpoint, self->optimizer, self->reducer, self->list);
}

/* The last element of this rank's slice. The tensor is the optimizer's, so it stays. */
static float *last_of(const tables *self, int index, const char *name) {
    gw_tensor *state;
    OK(gw_optimizer_state(self->optimizer, index, name, &state));
    float *last = (float *)tensor_data(state) + tensor_info(state).elements - 1;
    RELEASE(state);
    return last;
}

RANK_TEST(the_manifest_grows_with_parameters_plus_ranks, .ranks = {11}, .shm_only = true) {
    enum { TABLES = 300 };
    const test_path folder = folder_create(self);
    tables model = tables_create(self->world, TABLES, 22, GW_FLOAT32, GW_SPARSE_ADAM);
    char key[32];
    snprintf(key, sizeof key, "random%d", self->rank);
    gw_tensor *own = vector_of(GW_INT32, VALUES(self->rank));
    OK(gw_checkpoint_add_tensor(model.checkpoint, key, own));
    for (int i = 0; i < TABLES; i++) {
        *last_of(&model, i, "exp_avg") = (float)(i * 100 + self->rank);
        OK(gw_optimizer_set_steps(model.optimizer, i, 1));
    }
    OK(gw_checkpoint_save(model.checkpoint, folder.text));
    EXPECT(folder_bytes(&folder, MANIFEST) < (size_t)(300 * TABLES + 250 * self->ranks));
    for (int i = 0; i < TABLES; i++)
        *last_of(&model, i, "exp_avg") = -1;
    tensor_fill(own, -1);
    OK(gw_checkpoint_load(model.checkpoint, folder.text));
    for (int i = 0; i < TABLES; i++)
        EXPECT_EQUAL(*last_of(&model, i, "exp_avg"), i * 100 + self->rank);
    EXPECT_DENSE(own, VALUES(self->rank));
    RELEASE(own);
    tables_free(&model);
    folder_remove(self, &folder);
}

static uint64_t checksum(const void *data, size_t bytes) {
    return XXH3_64bits(data, bytes);
}

/* As the manual describes it: one byte of "x" in each file, starting from the sixth. */
static void write_most_files(const test_path *folder) {
    char *text;
    size_t size;
    FILE *manifest = open_memstream(&text, &size);
    fputs("{\"checksum\":\"0000000000000000\",\"format\":\"gradwire checkpoint\",\"version\":2,\n"
          "\"files\": [",
          manifest);
    for (int rank = 0; rank < GW_MAX_RANKS; rank++) {
        const uint8_t element = (uint8_t)((rank + GW_MAX_RANKS - 5) % GW_MAX_RANKS % 251);
        char name[64], bytes[128] = "";
        const int header =
            8 + sprintf(bytes + 8, "{\"__metadata__\":{\"checksums\":\"%016" PRIx64 "\"}}",
                        checksum(&element, 1));
        bytes[header] = (char)element;
        snprintf(name, sizeof name, "gradwire-0123456789abcdef-%04d.safetensors", rank);
        const test_path file = path_in(folder, name);
        file_write(&file, bytes, (size_t)header + 1);
        fprintf(manifest,
                "%s{\"name\":\"%s\",\"bytes\":%d,\"header_bytes\":%d,\"header_checksum\":"
                "\"%016" PRIx64 "\"}",
                rank ? ",\n" : "", name, header + 1, header, checksum(bytes, (size_t)header));
    }
    fputs("], \"shards\": [[0", manifest);
    for (int rank = 1; rank < GW_MAX_RANKS; rank++)
        fprintf(manifest, ",%d", rank);
    fputs("]], \"values\": {}, \"optimizers\": { },\n"
          "\"tensors\": {\"x\" : {\"dtype\":\"U8\",\"shape\":[4096],\"slices\":[0,5,1]}}}\n",
          manifest);
    EXPECT(fclose(manifest) == 0);
    manifest_forge(folder, text, "", "");
    free(text);
}

RANK_TEST(more_files_than_descriptors_load_and_are_replaced, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    write_most_files(&folder);
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}) == 0);
    gw_tensor *tensor = tensor_zeros(GW_UINT8, INTS(GW_MAX_RANKS));
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(self->world, &checkpoint));
    OK(gw_checkpoint_add_tensor(checkpoint, "x", tensor));
    OK(gw_checkpoint_load(checkpoint, folder.text));
    for (int i = 0; i < GW_MAX_RANKS; i++)
        EXPECT_EQUAL(tensor_get(tensor, i), i % 251);
    OK(gw_checkpoint_save(checkpoint, folder.text));
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 2);
    RELEASE(checkpoint, tensor);
    folder_remove(self, &folder);
}

RANK_TEST(a_manifest_of_empty_objects_is_refused_in_little_memory, .ranks = {1}, .shm_only = true) {
    enum { BYTES = 3 * MIB };
    static const char *const sections[] = {"files", "tensors", "unknown"};
    const test_path folder = folder_create(self), manifest = path_in(&folder, MANIFEST);
    char *text = test_allocate(BYTES + 200, 1);
    const size_t before = peak_bytes();
    for (int i = 0; i < 2 * COUNT(sections); i++) {
        const bool tensors = i / 2 == 1, sealed = i % 2;
        char *end = text + sprintf(text,
                                   "{\"checksum\":\"0000000000000000\",\"format\":\"gradwire "
                                   "checkpoint\",\"version\":1,%s\"%s\":%s[",
                                   tensors ? "\"files\":[]," : "", sections[i / 2],
                                   tensors ? "{\"x\":" : "");
        while (end < text + BYTES)
            end = stpcpy(end, "{},");
        end = stpcpy(end, tensors ? "{}]}}" : "{}]}");
        if (sealed)
            manifest_seal(text, (size_t)(end - text));
        file_write(&manifest, text, (size_t)(end - text));
        gw_checkpoint_reader *reader;
        FAILS(gw_checkpoint_reader_create(self->world, folder.text, &reader), GW_ERROR_CORRUPT,
              !sealed  ? "checksum does not match"
              : i == 1 ? "name"
                       : "limit is 100000");
    }
    EXPECT_THAT(peak_bytes() - before < 12 * BYTES, "it grew by %zu bytes", peak_bytes() - before);
    free(text);
    folder_remove(self, &folder);
}

RANK_TEST(a_manifest_past_its_limit_is_refused_before_any_data_is_written, .ranks = {1},
          .shm_only = true) {
    enum { BYTES = 17000000 }; /* of which each takes six in JSON */
    const test_path folder = folder_create(self);
    tables model = tables_create(self->world, 1, 1, GW_FLOAT32, GW_SPARSE_ADAM);
    char *value = memset(test_allocate(BYTES + 1, 1), 1, BYTES);
    value[BYTES] = 0;
    OK(gw_checkpoint_set_value(model.checkpoint, "huge", value));
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, RLIM_INFINITY}) == 0); /* a write kills */
    FAILS(gw_checkpoint_save(model.checkpoint, folder.text), GW_ERROR_UNSUPPORTED, "\"huge\"",
          "limit is 100000000");
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 0);
    free(value);
    tables_free(&model);
    folder_remove(self, &folder);
}

RANK_TEST(state_that_never_stepped_is_neither_written_nor_touched, .ranks = {1, 2},
          .shm_only = true) {
    enum { ROWS = 4 * MIB };
    const test_path folder = folder_create(self);
    tables model = tables_create(self->world, 1, ROWS, GW_BFLOAT16, GW_SPARSE_ADAM);
    const size_t before = peak_bytes();
    OK(gw_checkpoint_save(model.checkpoint, folder.text));
    OK(gw_checkpoint_load(model.checkpoint, folder.text));
    EXPECT(folder_bytes(&folder, "*") < 2 * ROWS + 2000);
    EXPECT_THAT(peak_bytes() - before < 12 * MIB, "it grew by %zu bytes", peak_bytes() - before);
    tables_free(&model);
    folder_remove(self, &folder);
}

static void take_step(const tables *self, gw_dtype dtype, int64_t rows) {
    gw_tensor *gradient = sparse_of(dtype, rows, INTS(0, 1, 2, 3), VALUES(1, 1, 1, 1));
    OK(gw_reducer_submit(self->reducer, 1, NULL, &gradient, GW_STREAM_NONE));
    OK(gw_reducer_finish(self->reducer, GW_STREAM_NONE, NULL));
    OK(gw_optimizer_step(self->optimizer, GW_STREAM_NONE, NULL));
    RELEASE(gradient);
}

static int32_t saved_tensors(gw_group *group, const tables *model, const test_path *folder) {
    gw_checkpoint_reader *reader;
    int32_t count;
    OK(gw_checkpoint_save(model->checkpoint, folder->text));
    OK(gw_checkpoint_reader_create(group, folder->text, &reader));
    OK(gw_checkpoint_reader_count(reader, &count));
    RELEASE(reader);
    return count;
}

RANK_TEST(unsaved_state_is_reset_and_state_that_was_written_is_kept, .ranks = {1, 2},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    for (gw_dtype dtype = GW_FLOAT16; dtype <= GW_BFLOAT16; dtype++) {
        tables saved = tables_create(self->world, 1, 4, dtype, GW_ADAGRAD),
               loaded = tables_create(self->world, 1, 4, dtype, GW_ADAGRAD);
        const float weight = *last_of(&saved, 0, "master"); /* looking is not writing */
        EXPECT_EQUAL(saved_tensors(self->world, &saved, &folder), 1);
        take_step(&loaded, dtype, 4);
        OK(gw_checkpoint_load(loaded.checkpoint, folder.text));
        EXPECT_EQUAL(*last_of(&loaded, 0, "sum"), 0.5);
        EXPECT_EQUAL(*last_of(&loaded, 0, "master"), weight);

        const bool writes = self->rank == self->ranks - 1;
        *last_of(&saved, 0, "sum") += (float)writes;
        *last_of(&saved, 0, "master") += writes ? 1e-7F : 0;
        EXPECT_EQUAL(saved_tensors(self->world, &saved, &folder), 3);
        tables_free(&loaded);
        loaded = tables_create(self->world, 1, 4, dtype, GW_ADAGRAD);
        OK(gw_checkpoint_load(loaded.checkpoint, folder.text));
        EXPECT_EQUAL(saved_tensors(self->world, &loaded, &folder), 3);
        EXPECT_EQUAL(*last_of(&loaded, 0, "sum"), 0.5 + writes);
        EXPECT_EQUAL(*last_of(&loaded, 0, "master"), writes ? weight + 1e-7F : weight);
        tables_free(&saved);
        tables_free(&loaded);
    }
    folder_remove(self, &folder);
}

RANK_TEST(state_is_kept_though_its_step_count_or_initial_value_was_changed, .ranks = {1},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    for (int stepped = 0; stepped < 2; stepped++) {
        tables model = tables_create(self->world, 1, 4, GW_FLOAT32, stepped ? GW_LION : GW_ADAGRAD);
        gw_rule_options rule = {.size = sizeof rule};
        OK(gw_optimizer_get_rule(model.optimizer, 0, &rule));
        rule.initial_accumulator = 0;
        OK(gw_optimizer_set_rule(model.optimizer, 0, &rule));
        if (stepped)
            take_step(&model, GW_FLOAT32, 4);
        OK(gw_optimizer_set_steps(model.optimizer, 0, 0));
        EXPECT_EQUAL(saved_tensors(self->world, &model, &folder), 2);
        tables_free(&model);
    }
    folder_remove(self, &folder);
}
