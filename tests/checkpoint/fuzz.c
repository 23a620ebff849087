/*
 * A libFuzzer target for gw_checkpoint_load(). An input is a manifest, a zero byte and a data file.
 * The manifest's checksum is repaired, or no mutation would get past it. A refused load must change
 * nothing. The corpus folder, the last argument, is seeded with a real checkpoint.
 */
#include "gradwire.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MANIFEST  "gradwire-manifest.json"
#define DATA_FILE "gradwire-0000000000000000-0000.safetensors"
#define MUST(condition)                                                                            \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s failed: %s\n", #condition, gw_last_error()), abort()))
#define OK(call) MUST((call) == GW_OK)

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct {
    char text[4096];
} path;

static path folder;
static gw_checkpoint *checkpoint;
static gw_optimizer *optimizer;
/* Apart, so that the address sanitizer guards each. */
static uint16_t kernel[2 * 3 * 2];
static int64_t counts[3];

static path join(const char *base, const char *name) {
    path joined;
    MUST(snprintf(joined.text, sizeof joined.text, "%s/%s", base, name) < (int)sizeof joined.text);
    return joined;
}

static void write_file(path file, const void *data, size_t size) {
    remove(file.text);
    FILE *stream = fopen(file.text, "wb");
    MUST(stream && fwrite(data, 1, size, stream) == size && fclose(stream) == 0);
}

static size_t take_file(const char *file, char *data, size_t room) {
    FILE *stream = fopen(file, "rb");
    MUST(stream);
    const size_t size = fread(data, 1, room, stream);
    MUST(size < room && fclose(stream) == 0 && remove(file) == 0);
    return size;
}

static void describe(void) {
    gw_context *context;
    gw_group *world;
    gw_tensor *weights, *other;
    gw_parameters *parameters;
    gw_rule_options rule;
    OK(gw_context_create(NULL, &context));
    OK(gw_context_world(context, &world));
    OK(gw_tensor_wrap(kernel, GW_BFLOAT16, 3, (int64_t[]){2, 3, 2}, (int64_t[]){6, 1, 3}, NULL,
                      &weights));
    OK(gw_tensor_wrap(counts, GW_INT64, 1, (int64_t[]){3}, NULL, NULL, &other));
    OK(gw_parameters_create(world, &parameters));
    OK(gw_parameters_add(parameters, "k", weights, GW_DENSE, NULL));
    OK(gw_parameters_commit(parameters));
    OK(gw_optimizer_create(parameters, NULL, &optimizer));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_ADAMW));
    OK(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));
    OK(gw_checkpoint_create(world, &checkpoint));
    OK(gw_checkpoint_add_parameters(checkpoint, "", parameters));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", optimizer));
    OK(gw_checkpoint_add_tensor(checkpoint, "c", other));
    OK(gw_checkpoint_add_tensor(checkpoint, "tied", other));
    OK(gw_checkpoint_set_value(checkpoint, "v", "é"));
    void *const kept_by_checkpoint[] = {context, world, weights, other, parameters};
    for (size_t i = 0; i < sizeof kept_by_checkpoint / sizeof(void *); i++)
        OK(gw_release(kept_by_checkpoint[i]));
}

/* Replaces the first `old` in a seed's manifest, and returns the seed's new size. */
static size_t edit(char *seed, size_t size, const char *old, const char *fresh) {
    char *at = strstr(seed, old);
    MUST(at);
    const size_t removed = strlen(old), added = strlen(fresh);
    memmove(at + added, at + removed, size - (size_t)(at - seed) - removed);
    memcpy(at, fresh, added); /* NOLINT(bugprone-not-null-terminated-result) */
    return size - removed + added;
}

/* A seed that a sharded save could give, with slices and strides, and one of the first format. */
static void write_edited_seeds(const char *corpus, char *seed, size_t size) {
    size = edit(seed, size, "\"shards\":[]", "\"shards\":[[0,-1]]");
    size =
        edit(seed, size, "[2,3,2],\"file\":0", "[2,3,2],\"strides\":[1,4,2],\"slices\":[0,0,12]");
    write_file(join(corpus, "sliced"), seed, size);
    size = edit(seed, size, "\"version\":2", "\"version\":1");
    size =
        edit(seed, size, "\"tensors\":{",
             "\"tensors\":{\"c\":{\"dtype\":\"I64\",\"shape\":[3],\"pieces\":[{\"begin\":0,"
             "\"end\":3,\"checksums\":\"0000000000000000\",\"file\":0,\"offset\":0}]}},\"was\":{");
    write_file(join(corpus, "pieces"), seed, size);
}

static void write_seeds(const char *corpus) {
    static char seed[1 << 14];
    OK(gw_optimizer_set_steps(optimizer, 0, 1));
    OK(gw_checkpoint_save(checkpoint, folder.text));
    glob_t found;
    MUST(glob(join(folder.text, "*.safetensors").text, 0, NULL, &found) == 0);
    size_t size = take_file(join(folder.text, MANIFEST).text, seed, sizeof seed / 4) + 1;
    size += take_file(found.gl_pathv[0], seed + size, sizeof seed / 4);
    globfree(&found);
    memcpy(strstr(seed, "gradwire-"), DATA_FILE, sizeof DATA_FILE - 1);
    write_file(join(corpus, "saved"), seed, size);
    write_edited_seeds(corpus, seed, size);
}

static void clean_up(void) {
    remove(join(folder.text, MANIFEST).text);
    remove(join(folder.text, DATA_FILE).text);
    rmdir(folder.text);
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    folder = join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "gradwire-fuzz-XXXXXX");
    MUST(mkdtemp(folder.text) && atexit(clean_up) == 0);
    describe();
    const char *corpus = (*arguments)[*count - 1];
    if (access(join(corpus, ".").text, W_OK) == 0)
        write_seeds(corpus);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const size_t length = strnlen((const char *)data, size), rest = length + (length < size);
    char *manifest = strndup((const char *)data, length), digits[17];
    MUST(manifest);
    if (length > 29) {
        snprintf(digits, sizeof digits, "%016" PRIx64, XXH3_64bits(manifest + 29, length - 29));
        memcpy(manifest + 13, digits, 16);
    }
    write_file(join(folder.text, MANIFEST), manifest, length);
    write_file(join(folder.text, DATA_FILE), data + rest, size - rest);
    free(manifest);

    memset(kernel, 1, sizeof kernel);
    memset(counts, 1, sizeof counts);
    OK(gw_optimizer_set_steps(optimizer, 0, 12345));
    const gw_status status = gw_checkpoint_load(checkpoint, folder.text);
    if (status == GW_OK)
        return 0;
    MUST(status == GW_ERROR_CORRUPT || status == GW_ERROR_MISMATCH);
    int64_t steps;
    OK(gw_optimizer_get_steps(optimizer, 0, &steps));
    MUST(steps == 12345 && strstr(gw_last_error(), "gradwire-"));
    for (size_t i = 0; i < sizeof kernel / sizeof *kernel; i++)
        MUST(kernel[i] == 0x0101 && counts[i % 3] == 0x0101010101010101);
    return 0;
}
