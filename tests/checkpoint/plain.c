/* Safetensors files that no save wrote. */
#include "tests/checkpoint/files.h"
#include "tests/support/tensors.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX "model.safetensors.index.json"
/* Apostrophes stand for quotes in all JSON here. */
#define ENTRY(key, dtype, shape, offsets)                                                          \
    "'" key "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define A ENTRY("a", "F32", "2", "0,8")
#define B ENTRY("b", "F32", "2", "8,16")

static size_t put_json(char *target, const char *text) {
    for (size_t i = 0; text[i]; i++)
        target[i] = (char)(text[i] == '\'' ? '"' : text[i]);
    return strlen(text);
}

/* Its data is `count` floats, from `first` up. */
static test_path write_plain(const test_path *folder, const char *name, const char *header,
                             int count, float first) {
    const test_path path = path_in(folder, name);
    char bytes[1024];
    const uint64_t size = put_json(bytes + 8, header);
    memcpy(bytes, &size, 8);
    for (int i = 0; i < count; i++)
        memcpy(bytes + 8 + size + 4 * i, &(float){first + (float)i}, 4);
    file_write(&path, bytes, 8 + size + 4 * (size_t)count);
    return path;
}

static test_path write_index(const test_path *folder, const char *text) {
    const test_path path = path_in(folder, INDEX);
    char bytes[1024];
    file_write(&path, bytes, put_json(bytes, text));
    return path;
}

static gw_status open_and_close(gw_group *group, const test_path *path) {
    gw_checkpoint_reader *reader = NULL;
    const gw_status status = gw_checkpoint_reader_create(group, path->text, &reader);
    gw_release(reader);
    return status;
}

/* Into float64, which must then be `first` and the next number. */
static gw_status load(gw_group *group, const test_path *path, const char *key, double first) {
    gw_checkpoint *checkpoint;
    gw_tensor *tensor = vector_of(GW_FLOAT64, VALUES(0, 0));
    OK(gw_checkpoint_create(group, &checkpoint));
    OK(gw_checkpoint_add_tensor(checkpoint, key, tensor));
    const gw_status status = gw_checkpoint_load(checkpoint, path->text);
    if (status == GW_OK)
        EXPECT_DENSE(tensor, VALUES(first, first + 1));
    RELEASE(checkpoint, tensor);
    return status;
}

RANK_TEST(a_plain_file_loads_by_its_name_or_its_folder, .ranks = {1, 3}) {
    const test_path folder = folder_create(self), file = path_in(&folder, "any name.safetensors"),
                    out = path_in(&folder, "out");
    if (self->rank == 0)
        write_plain(&folder, "any name.safetensors",
                    "{" B ", '__metadata__': {'note': 'é'}," ENTRY(
                        "f8", "F8_E4M3", "4", "16,20") "," A
                                                       "," ENTRY("none", "I64", "0,3", "8,8") "} ",
                    5, 1);
    rank_meet(self);
    OK(load(self->world, &file, "a", 1));
    OK(load(self->world, &folder, "b", 3));
    FAILS(load(self->world, &folder, "c", 0), GW_ERROR_MISMATCH,
          "any name.safetensors has no tensor \"c\"");
    FAILS(load(self->world, &folder, "f8", 0), GW_ERROR_UNSUPPORTED, "\"f8\" as F8_E4M3");
    gw_checkpoint_reader *reader;
    gw_checkpoint_reader_info info = {.size = sizeof info};
    const char *note;
    OK(gw_checkpoint_reader_create(self->world, folder.text, &reader));
    OK(gw_checkpoint_reader_describe(reader, &info));
    EXPECT(info.version == 0 && info.files == 1 && info.values == 1);
    OK(gw_checkpoint_reader_get_value(reader, "note", &note));
    EXPECT(strcmp(note, "é") == 0);
    OK(gw_checkpoint_reader_verify(reader));
    FAILS(gw_checkpoint_reader_export(reader, out.text, NULL), GW_ERROR_UNSUPPORTED, "\"f8\"");
    rank_meet(self);
    EXPECT(utimensat(AT_FDCWD, file.text, (struct timespec[]){{1, 0}, {1, 0}}, 0) == 0);
    FAILS(gw_checkpoint_reader_verify(reader), GW_ERROR_CORRUPT, "changed since it was opened");
    RELEASE(reader);
    folder_remove(self, &folder);
}

RANK_TEST(an_index_may_name_links_as_in_hugging_faces_cache, .ranks = {2}) {
    const test_path folder = folder_create(self), blobs = folder_create(self),
                    index = path_in(&folder, INDEX);
    if (self->rank == 0) {
        const test_path blob = write_plain(&blobs, "0123abcd", "{'__metadata__':null," A "}", 2, 1);
        EXPECT(symlink(blob.text, path_in(&folder, "1.safetensors").text) == 0);
        write_plain(&folder, "2.safetensors", "{" ENTRY("b", "F32", "2", "0,8") "}", 2, 7);
        write_index(&folder, "{\n 'metadata': {'total_size': 16},\n 'weight_map': {'b': "
                             "'2.safetensors', 'a': '1.safetensors'}\n}\n");
    }
    rank_meet(self);
    OK(load(self->world, &folder, "a", 1));
    OK(load(self->world, &index, "b", 7));
    folder_remove(self, &folder);
    folder_remove(self, &blobs);
}

RANK_TEST(ranks_with_different_plain_files_are_refused, .ranks = {2}) {
    const test_path own = folder_create(NULL), shared = folder_create(self);
    write_plain(&own, "model.safetensors", "{" A "}", 2, 1);
    OK(load(self->world, &own, "a", 1));
    write_plain(&own, "model.safetensors", "{" A "}", 2, (float)self->rank);
    FAILS(load(self->world, &own, "a", 0), GW_ERROR_MISMATCH, "all ranks must load one checkpoint");
    const test_path file = write_plain(&shared, self->rank ? "1.safetensors" : "0.safetensors",
                                       "{" A "}", 2, (float)self->rank);
    rank_meet(self);
    FAILS(load(self->world, &file, "a", 0), GW_ERROR_MISMATCH,
          "all ranks must load one checkpoint");
    folder_remove(NULL, &own);
    folder_remove(self, &shared);
}

RANK_TEST(a_bad_header_is_refused_by_name, .ranks = {1}, .shm_only = true) {
    static const char *const cases[][2] = {
        {"", "object is missing"},
        {"{" A "," B, "damaged"},
        {"{" A "}", "bytes 8 to 16 of its data belong to no tensor"},
        {"{" B "}", "bytes 0 to 8"},
        {"{" A "," B "," ENTRY("c", "F32", "2", "4,12") "}", "overlap"},
        {"{" A "," A "}", "duplicate"},
        {"{" ENTRY("a", "F32", "5", "0,20") "}", "truncated"},
        {"{" ENTRY("a", "F32", "3", "0,16") "}", "has 16 bytes, but its type and shape need 12"},
        {"{" ENTRY("a", "F32", "4", "16,0") "}", "impossible"},
        {"{" ENTRY("a", "F32", "4", "-1,15") "}", "impossible"},
        {"{" ENTRY("a", "F32", "4", "0,16,16") "}", "tensor \"a\""},
        {"{" ENTRY("a", "F32", "-2,-2", "0,16") "}", "negative"},
        {"{" ENTRY("a", "F32", "4611686018427387905,4", "0,16") "}", "too large"},
        {"{" ENTRY("a", "F32", "4,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", "0,16") "}", "up to 16"},
        {"{'a':[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]}", "16 deep"},
        {"{'a':3}", "tensor \"a\""},
        {"{'__metadata__':{'n':3}}", "value \"n\": it is not text"}};
    const test_path folder = folder_create(self), file = path_in(&folder, "x.safetensors");
    FAILS(open_and_close(self->world, &file), GW_ERROR_SYSTEM, "x.safetensors is missing");
    for (int i = 0; i < COUNT(cases); i++) {
        expect_note("%s", cases[i][0]);
        write_plain(&folder, "x.safetensors", cases[i][0], 4, 0);
        FAILS(open_and_close(self->world, &file), GW_ERROR_CORRUPT, "x.safetensors", cases[i][1]);
    }
    file_write(&file, "version https://git-lfs", 23);
    FAILS(open_and_close(self->world, &file), GW_ERROR_CORRUPT, "is no safetensors file",
          "limit is 100000000");
    for (size_t size = 0; size <= 8; size += 4) {
        file_write(&file, &(uint64_t){2}, size);
        FAILS(open_and_close(self->world, &file), GW_ERROR_CORRUPT, "x.safetensors is truncated");
    }
    folder_remove(self, &folder);
}

RANK_TEST(a_bad_index_is_refused_by_name, .ranks = {1}, .shm_only = true) {
    static const char *const cases[][2] = {
        {"[]", INDEX},
        {"{}", "no \"weight_map\""},
        {"{'weight_map':{'a':1}}", "tensor \"a\""},
        {"{'weight_map':{'a':'../1.safetensors'}}", "in this folder"},
        {"{'weight_map':{'a':'/1.safetensors'}}", "in this folder"},
        {"{'weight_map':{'a':'..'}}", "in this folder"},
        {"{'weight_map':{'a':'3.safetensors'}}", "3.safetensors is missing"},
        {"{'weight_map':{'c':'1.safetensors'}}", "\"c\" is not in 1.safetensors"},
        {"{'weight_map':{'a':'1.safetensors','b':'2.safetensors'}}",
         "2.safetensors: tensor \"a\": it is a duplicate"}};
    const test_path folder = folder_create(self);
    write_plain(&folder, "1.safetensors", "{" A "}", 2, 0);
    write_plain(&folder, "2.safetensors", "{" A "," B "}", 4, 0);
    for (int i = 0; i < COUNT(cases); i++) {
        expect_note("%s", cases[i][0]);
        write_index(&folder, cases[i][0]);
        FAILS(open_and_close(self->world, &folder), GW_ERROR_CORRUPT, cases[i][1]);
    }
    folder_remove(self, &folder);
}

RANK_TEST(a_folder_that_leaves_doubt_is_refused, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    const test_path part =
        write_plain(&folder, "model-00001-of-00002.safetensors", "{" A "}", 2, 1);
    FAILS(open_and_close(self->world, &folder), GW_ERROR_CORRUPT, "their index is missing");
    EXPECT(rename(part.text, path_in(&folder, "other.safetensors").text) == 0);
    const test_path file = write_plain(&folder, "model.safetensors", "{" A "}", 2, 5);
    FAILS(open_and_close(self->world, &folder), GW_ERROR_ARGUMENT, "has both", "other.safetensors");
    const test_path index = write_index(&folder, "{'weight_map':{'a':'other.safetensors'}}");
    FAILS(open_and_close(self->world, &folder), GW_ERROR_ARGUMENT,
          "has both " INDEX " and model.safetensors");
    OK(load(self->world, &index, "a", 1));
    EXPECT(unlink(file.text) == 0);
    OK(load(self->world, &folder, "a", 1));
    static const char *const leftovers[] = {"gradwire-0123456789abcdef.draft",
                                            "gradwire-0123456789abcdef-0000.safetensors"};
    for (int i = 0; i < COUNT(leftovers); i++) {
        const test_path left = write_plain(&folder, leftovers[i], "{" A "}", 2, 1);
        FAILS(open_and_close(self->world, &folder), GW_ERROR_SYSTEM, MANIFEST " is missing");
        EXPECT(unlink(left.text) == 0);
    }
    folder_remove(self, &folder);
}
