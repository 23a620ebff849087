/* A damaged or mismatched checkpoint is refused by name on every rank, and nothing changes. */
#include "tests/checkpoint/files.h"
#include "tests/checkpoint/trainer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const test_recipe RECIPE = {GW_ADAMW, GW_FLOAT16, .scaled = true};

/* A checkpoint, and a trainer that has moved on since. */
typedef struct {
    test_rank *self;
    test_path folder, manifest;
    test_trainer trainer;
    uint64_t digest;
    char *text; /* of the manifest */
    size_t size;
} scene;

static scene scene_create(test_rank *self) {
    scene made = {self, folder_create(self), .trainer = trainer_create(self->world, RECIPE)};
    trainer_run(&made.trainer, 3);
    OK(gw_checkpoint_set_value(made.trainer.checkpoint, "epoch", "saved"));
    OK(gw_checkpoint_save(made.trainer.checkpoint, made.folder.text));
    OK(gw_checkpoint_set_value(made.trainer.checkpoint, "epoch", "live"));
    made.manifest = path_in(&made.folder, MANIFEST);
    made.text = file_read(&made.manifest, &made.size);
    trainer_run(&made.trainer, 2);
    made.digest = trainer_digest(&made.trainer);
    return made;
}

static void scene_free(scene *s) {
    trainer_free(&s->trainer);
    free(s->text);
    folder_remove(s->self, &s->folder);
}

static gw_status load_in_vain(const scene *s) {
    rank_meet(s->self);
    return gw_checkpoint_load(s->trainer.checkpoint, s->folder.text);
}

static void expect_untouched(const scene *s) {
    const char *epoch;
    OK(gw_checkpoint_get_value(s->trainer.checkpoint, "epoch", &epoch));
    EXPECT(strcmp(epoch, "live") == 0);
    EXPECT(trainer_digest(&s->trainer) == s->digest);
}

#define REFUSED(s, ...) (FAILS(load_in_vain(s), __VA_ARGS__), expect_untouched(s))

RANK_TEST(every_altered_byte_and_every_truncation_is_refused, .ranks = {1}, .shm_only = true) {
    scene s = scene_create(self);
    test_path files[2] = {s.manifest};
    EXPECT_EQUAL(folder_find(&s.folder, "*.safetensors", &files[1]), 1);
    for (int i = 0; i < 2; i++) {
        size_t size;
        char *bytes = file_read(&files[i], &size);
        const char *name = strrchr(files[i].text, '/');
        FILE *stream = fopen(files[i].text, "r+b");
        for (size_t at = 0; at < size; at += at < 1200 || i == 0 ? 1 : size / 200) {
            expect_note("byte %zu of %s", at, name);
            const char flipped = (char)(bytes[at] ^ 1 << at % 8);
            EXPECT(pwrite(fileno(stream), &flipped, 1, (off_t)at) == 1);
            REFUSED(&s, GW_ERROR_CORRUPT, name, i ? "tensor \"" : name);
            EXPECT(pwrite(fileno(stream), &bytes[at], 1, (off_t)at) == 1);
        }
        for (size_t left = size; left > 0;) {
            left -= left > 100 && left < size ? left / 16 : 1;
            expect_note("%zu bytes of %s", left, name);
            EXPECT(ftruncate(fileno(stream), (off_t)left) == 0);
            REFUSED(&s, GW_ERROR_CORRUPT, name, i ? "truncated" : name);
        }
        fclose(stream);
        file_write(&files[i], bytes, size + 1);
        REFUSED(&s, GW_ERROR_CORRUPT, name);
        file_write(&files[i], bytes, size);
        free(bytes);
    }
    OK(gw_checkpoint_load(s.trainer.checkpoint, s.folder.text));
    scene_free(&s);
}

RANK_TEST(damage_that_one_rank_meets_stops_all, .ranks = {3}) {
    scene s = scene_create(self);
    const bool last = self->rank == 2;
    gw_tensor *own = tensor_zeros(GW_UINT8, INTS(3 << 20));
    if (last)
        OK(gw_checkpoint_add_tensor(s.trainer.checkpoint, "own", own));
    OK(gw_checkpoint_save(s.trainer.checkpoint, s.folder.text));
    trainer_run(&s.trainer, 1);
    s.digest = trainer_digest(&s.trainer);
    test_path file;
    EXPECT(folder_find(&s.folder, "*-0002.safetensors", &file));
    const char *name = strrchr(file.text, '/');
    size_t size;
    char *bytes = file_read(&file, &size);
    rank_meet(self);

    bytes[size - 1] = 1;
    if (last)
        file_write(&file, bytes, size);
    REFUSED(&s, GW_ERROR_CORRUPT, "rank 2", name, "tensor \"own\"", "altered");
    EXPECT(!last || truncate(file.text, (off_t)size - 1) == 0);
    REFUSED(&s, GW_ERROR_CORRUPT, name, "truncated", "from tensor \"own\" on");
    EXPECT(!last || unlink(file.text) == 0);
    REFUSED(&s, GW_ERROR_CORRUPT, name, "tensor \"own\"", "missing");
    EXPECT(!last || mkfifo(file.text, 0600) == 0);
    REFUSED(&s, GW_ERROR_CORRUPT, name, "not a regular file");
    EXPECT(!last || unlink(s.manifest.text) == 0);
    REFUSED(&s, GW_ERROR_SYSTEM, MANIFEST, "missing");
    free(bytes);
    RELEASE(own);
    scene_free(&s);
}

#define FIRST_TENSOR "\"shards\":[],\"tensors\":{"
#define SLICED(slices)                                                                             \
    "\"shards\":[[0,-1]],\"tensors\":{\"x\":{\"dtype\":\"U8\",\"shape\":[2],\"slices\":" slices "},"
#define INTERLEAVED(layout, granule)                                                               \
    "\"shards\":[[0,-1]],\"tensors\":{\"x\":{\"dtype\":\"U8\"," layout                             \
    ",\"slices\":[0,0," #granule "],\"interleaved\":true},"

RANK_TEST(a_manifest_with_the_right_checksum_is_still_not_trusted, .ranks = {1}, .shm_only = true) {
    static const struct {
        const char *old, *fresh, *complaint;
    } forgeries[] = {
        {"\"version\":2", "\"version\":3", "version 3, which is newer"},
        {"gradwire checkpoint", "something else", "not the manifest"},
        {"\"name\":\"gradwire-", "\"name\":\"../gradwire-", "not the name of a data file"},
        {"\"name\":\"gradwire-", "\"name\":\"/gradwire-", "not the name of a data file"},
        {".safetensors", ".safetensors/../../x", "not the name of a data file"},
        {".safetensors", ".safetensors\\u0000", "damaged"},
        {"\"header_bytes\":", "\"header_bytes\":999999", "limit of 100000000"},
        {"\"bytes\":", "\"bytes\":-", "impossible"},
        {"\"values\":{", "\"values\":{\"a\":[[[[[[[[[[[[[[[]]]]]]]]]]]]]]],", "more than 16 deep"},
        {"\"values\":{", "\"values\":{\"a\":1,", "not text"},
        {"\"values\":{", "\"values\":{\"epoch\":\"\",", "duplicate"},
        {"[67,5]", "[67,-5]", "tensor \"table\""},
        {"[67,5]", "[4294967296,4294967296]", "overflows"},
        {"[67,5]", "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,67,5]", "up to 16"},
        {"[67,5]", "[67,5],\"strides\":[1,1]", "gaps or overlap"},
        {"\"F16\"", "\"F8\"", "unknown"},
        {"\"file\":0", "\"file\":1", "no file 1"},
        {"[67,5]", "[6700,5]", "past the end"},
        {"\"header_bytes\":", "\"header_bytes\":8,\"was\":", "past the end"},
        {"\"file\":0", "\"same_as\":\"bias\"", "no tensor \"bias\" like it"},
        {"\"file\":0", "\"same_as\":\"table\"", "no tensor \"table\" like it"},
        {"\"file\":0", "\"slices\":[0,0,1]", "no shards 0"},
        {"\"shards\":[]", "\"shards\":[[0,1]]", "no file 1"},
        {"\"shards\":[]", "\"shards\":[[]]", "1 to 4096"},
        {"\"shards\":[]", "\"shards\":[],\"shards\":[]", "duplicate"},
        {"\"shards\":[]", "\"shards\":[[0],]", "damaged"},
        {FIRST_TENSOR, SLICED("[0,2,1]"), "out of range"},
        {FIRST_TENSOR, SLICED("[0,0,0]"), "out of range"},
        {FIRST_TENSOR, SLICED("[0,0,1]"), "slice 1 is in no file"},
        {FIRST_TENSOR, INTERLEAVED("\"shape\":[]", 1), "no row-major table"},
        {FIRST_TENSOR, INTERLEAVED("\"shape\":[2,0]", 1), "no row-major table"},
        {FIRST_TENSOR, INTERLEAVED("\"shape\":[2,2],\"strides\":[1,2]", 2), "no row-major table"},
        {FIRST_TENSOR, INTERLEAVED("\"shape\":[2,2]", 4), "sliced by row"},
        {"\"file\":0", "\"file\":0,\"interleaved\":true", "sliced by row"},
        {"\"beta1\":0.9", "\"beta1\":1.9", "beta1"},
        {"\"steps\":", "\"steps\":-", "step count"},
        {"\"loss_scale\":", "\"loss_scale\":-", "loss_scale"},
        {"\"skips_in_a_row\":0", "\"skips_in_a_row\":4294967296", "counters"},
    };
    scene s = scene_create(self);
    for (int i = 0; i < COUNT(forgeries); i++) {
        expect_note("%s", forgeries[i].fresh);
        manifest_forge(&s.folder, s.text, forgeries[i].old, forgeries[i].fresh);
        REFUSED(&s, GW_ERROR_CORRUPT, MANIFEST, forgeries[i].complaint);
    }
    EXPECT(truncate(s.manifest.text, 100000001) == 0);
    REFUSED(&s, GW_ERROR_CORRUPT, MANIFEST, "limit is 100000000");
    manifest_forge(&s.folder, s.text, "\"values\":", "\"unknown\":[],\n\"values\":");
    OK(gw_checkpoint_load(s.trainer.checkpoint, s.folder.text));
    scene_free(&s);
}

RANK_TEST(the_pieces_of_the_first_format_are_not_trusted, .ranks = {1}, .shm_only = true) {
    static const char text[] =
        "{\"checksum\":\"0000000000000000\",\"format\":\"gradwire checkpoint\",\"version\":1,"
        "\"files\":[{\"name\":\"gradwire-0000000000000000-0000.safetensors\",\"bytes\":43,"
        "\"header_bytes\":8,\"header_checksum\":\"0000000000000000\"}],"
        "\"tensors\":{\"x\":{\"dtype\":\"U8\",\"shape\":[35],\"pieces\":[{\"begin\":0,\"end\":35,"
        "\"checksums\":\"0000000000000000\",\"file\":0,\"offset\":0}]}},"
        "\"optimizers\":{},\"values\":{}}";
    static const struct {
        const char *old, *fresh, *complaint;
    } forgeries[] = {
        {"\"begin\":0", "\"begin\":1", "do not meet"},
        {"\"end\":35", "\"end\":34", "end at element 34"},
        {"\"end\":35", "\"end\":36", "out of range"},
        {"\"file\":0", "\"file\":1", "no file 1"},
        {"\"offset\":0", "\"offset\":1", "past the end"},
        {"\"checksums\":\"", "\"checksums\":\"0", "a checksum for each block"},
    };
    const test_path folder = folder_create(self);
    gw_checkpoint_reader *reader;
    for (int i = 0; i < COUNT(forgeries); i++) {
        manifest_forge(&folder, text, forgeries[i].old, forgeries[i].fresh);
        FAILS(gw_checkpoint_reader_create(self->world, folder.text, &reader), GW_ERROR_CORRUPT,
              MANIFEST, "tensor \"x\"", forgeries[i].complaint);
    }
    manifest_forge(&folder, text, "", "");
    OK(gw_checkpoint_reader_create(self->world, folder.text, &reader));
    RELEASE(reader);
    folder_remove(self, &folder);
}

RANK_TEST(the_checkpoint_of_another_model_is_refused, .ranks = {2}, .shm_only = true) {
    static const struct {
        const char *old, *fresh, *complaint;
    } differences[] = {
        {"\"kernel\":{\"dtype\"", "\"other\":{\"dtype\"", "no tensor \"kernel\""},
        {"[67,5]", "[5,67]", "\"table\" as float16 [5, 67], but it is float16 [67, 5]"},
        {"\"F16\"", "\"I16\"", "\"table\" as int16"},
        {"\"optimizers\":{\"", "\"optimizers\":{\"other", "none was saved"},
        {"GW_ADAMW", "GW_LION", "saved under GW_LION"},
        {"\"groups\":[", "\"groups\":[{},", "3 groups"},
        {"\"bias\":{\"group\":1", "\"bias\":{\"group\":0", "\"bias\" was saved in group 0"},
        {"\"bias\":{\"group\"", "\"other\":{\"group\"", "without parameter \"bias\""},
        {"\"parameters\":{", "\"parameters\":{\"extra\":{},", "with parameter \"extra\""},
        {"\"exp_avg_sq\"", "\"exp_avg_sq\",\"max_exp_avg_sq\"", "other state"},
    };
    scene s = scene_create(self);
    for (int i = 0; i < COUNT(differences); i++) {
        expect_note("%s", differences[i].fresh);
        if (self->rank == 0)
            manifest_forge(&s.folder, s.text, differences[i].old, differences[i].fresh);
        REFUSED(&s, GW_ERROR_MISMATCH, MANIFEST, differences[i].complaint);
    }
    OK(gw_checkpoint_save(s.trainer.checkpoint, s.folder.text));
    test_trainer unscaled =
        trainer_create(self->world, (test_recipe){GW_ADAMW, .dtype = GW_FLOAT16});
    FAILS(gw_checkpoint_load(unscaled.checkpoint, s.folder.text), GW_ERROR_MISMATCH, "loss scale");
    trainer_free(&unscaled);
    scene_free(&s);
}

RANK_TEST(a_read_only_tensor_can_be_saved_but_not_loaded, .ranks = {1}, .shm_only = true) {
    static const float constant[] = {1, 2};
    scene s = scene_create(self);
    gw_wrap_options options;
    gw_tensor *tensor;
    OK(gw_wrap_options_init(&options, sizeof options));
    options.read_only = 1;
    OK(gw_tensor_wrap((void *)constant, GW_FLOAT32, INTS(2), NULL, &options, &tensor));
    OK(gw_checkpoint_add_tensor(s.trainer.checkpoint, "constant", tensor));
    OK(gw_checkpoint_save(s.trainer.checkpoint, s.folder.text));
    REFUSED(&s, GW_ERROR_ARGUMENT, "\"constant\"", "read-only");
    RELEASE(tensor);
    scene_free(&s);
}
