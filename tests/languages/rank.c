/*
 * One rank of a job whose ranks are in different languages: rank FOLDER
 *
 * The other rank.* files do exactly what this one does. Positions are row-major and count from 0.
 * A gradient is one float32 subtraction, so every language computes the same bits.
 */
#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>

enum { TABLE, WEIGHT, BIAS, PARAMETERS };
enum { TABLE_ROWS = 16, WIDTH = 4, CLASSES = 3, TOUCHED = 3, STEPS = 8, STEPS_ALONE = 3 };

static const struct {
    const char *name;
    int32_t dimensions;
    int64_t shape[2], elements;
} forms[PARAMETERS] = {
    {"table", 2, {TABLE_ROWS, WIDTH}, (int64_t)TABLE_ROWS *WIDTH},
    {"weight", 2, {CLASSES, WIDTH}, (int64_t)CLASSES *WIDTH},
    {"bias", 1, {CLASSES}, CLASSES},
};

typedef struct trainer {
    float weights[PARAMETERS][TABLE_ROWS * WIDTH];
    gw_parameters *parameters;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint;
} trainer;

static void require(int holds, const char *why) {
    if (holds)
        return;
    fprintf(stderr, "rank.c: %s\n", why);
    exit(1);
}

static void check(gw_status status) {
    if (status != GW_OK)
        require(0, gw_last_error());
}

static gw_tensor *wrap(float *data, int index) {
    gw_tensor *tensor;
    check(gw_tensor_wrap(data, GW_FLOAT32, forms[index].dimensions, forms[index].shape, NULL, NULL,
                         &tensor));
    return tensor;
}

static void set_up(trainer *self, gw_group *group, int rank) {
    check(gw_parameters_create(group, &self->parameters));
    for (int p = 0; p < PARAMETERS; p++) {
        for (int i = 0; i < forms[p].elements; i++)
            self->weights[p][i] = (float)(i % 7 - 3 + rank) / 4;
        gw_tensor *weights = wrap(self->weights[p], p);
        check(gw_parameters_add(self->parameters, forms[p].name, weights,
                                p == TABLE ? GW_SPARSE : GW_DENSE, NULL));
        check(gw_release(weights));
    }
    check(gw_parameters_commit(self->parameters));
    check(gw_parameters_broadcast(self->parameters, 0, GW_STREAM_NONE, NULL));
    check(gw_reducer_create(self->parameters, NULL, &self->reducer));

    gw_rule_options adamw;
    check(gw_rule_options_init(&adamw, sizeof adamw, GW_ADAMW));
    adamw.learning_rate = 0.05;
    check(gw_optimizer_create(self->parameters, NULL, &self->optimizer));
    check(gw_optimizer_add_group(self->optimizer, &adamw, PARAMETERS, NULL, NULL));

    check(gw_checkpoint_create(group, &self->checkpoint));
    check(gw_checkpoint_add_parameters(self->checkpoint, "", self->parameters));
    check(gw_checkpoint_add_optimizer(self->checkpoint, "optimizer.", self->optimizer));
}

static void tear_down(trainer *self) {
    void *handles[] = {self->checkpoint, self->optimizer, self->reducer, self->parameters};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
        check(gw_release(handles[i]));
}

static float target(int step, int rank, int position) {
    return (float)((5 * step + 3 * rank + position) % 11 - 5) / 8;
}

/* Takes a step on the data of `rank`. A row repeats, and the bias sometimes has no gradient. */
static void train(trainer *self, int step, int rank) {
    const int64_t rows[TOUCHED] = {(step + rank) % TABLE_ROWS, (3 * step + 2 * rank) % TABLE_ROWS,
                                   (step + rank) % TABLE_ROWS};
    float values[PARAMETERS][TOUCHED * WIDTH];
    _Static_assert(TOUCHED >= CLASSES, "each gradient must fit");
    for (int i = 0; i < TOUCHED * WIDTH; i++)
        values[TABLE][i] =
            self->weights[TABLE][rows[i / WIDTH] * WIDTH + i % WIDTH] - target(step, rank, i);
    for (int p = WEIGHT; p <= BIAS; p++)
        for (int i = 0; i < forms[p].elements; i++)
            values[p][i] = self->weights[p][i] - target(step, rank, i);

    gw_tensor *gradients[] = {NULL, wrap(values[WEIGHT], WEIGHT), wrap(values[BIAS], BIAS)};
    check(gw_tensor_create_sparse(GW_FLOAT32, 2, forms[TABLE].shape, &gradients[TABLE]));
    check(gw_tensor_wrap_rows(gradients[TABLE], TOUCHED, rows, values[TABLE]));
    const int32_t given = (step + rank) % 3 == 0 ? BIAS : PARAMETERS;
    check(gw_reducer_submit(self->reducer, given, NULL, gradients, GW_STREAM_NONE));
    check(gw_reducer_finish(self->reducer, GW_STREAM_NONE, NULL));
    check(gw_optimizer_step(self->optimizer, GW_STREAM_NONE, NULL));
    for (int p = 0; p < PARAMETERS; p++)
        check(gw_release(gradients[p]));
}

/* Writes the bytes of all weights, in the order of the list. */
static void dump(const trainer *self, const char *path) {
    FILE *file = fopen(path, "wb");
    require(file != NULL, path);
    for (int p = 0; p < PARAMETERS; p++)
        fwrite(self->weights[p], sizeof(float), (size_t)forms[p].elements, file);
    require(fclose(file) == 0, path);
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: rank FOLDER");
    gw_context *context;
    gw_group *world, *alone;
    int32_t rank, ranks;
    check(gw_context_create(NULL, &context));
    check(gw_context_world(context, &world));
    check(gw_group_rank(world, &rank));
    check(gw_group_size(world, &ranks));
    char path[4096], steps[16];
    trainer self;

    /* All train one model. */
    set_up(&self, world, rank);
    for (int step = 0; step < STEPS; step++)
        train(&self, step, rank);
    snprintf(path, sizeof path, "%s/trained.%d", argv[1], rank);
    dump(&self, path);
    tear_down(&self);

    /* Each trains a model of its own, saves it, and takes one more step. */
    check(gw_group_split(world, rank, 0, &alone));
    set_up(&self, alone, rank);
    for (int step = 0; step < STEPS_ALONE; step++)
        train(&self, step, rank);
    snprintf(steps, sizeof steps, "%d", STEPS_ALONE);
    check(gw_checkpoint_set_value(self.checkpoint, "steps", steps));
    snprintf(path, sizeof path, "%s/checkpoint.%d", argv[1], rank);
    check(gw_checkpoint_save(self.checkpoint, path));
    train(&self, STEPS_ALONE, rank);
    snprintf(path, sizeof path, "%s/continued.%d", argv[1], rank);
    dump(&self, path);
    tear_down(&self);
    check(gw_barrier(world, NULL));

    /* Each loads what each saved, and takes that same step. */
    for (int saver = 0; saver < ranks; saver++) {
        const char *saved;
        set_up(&self, alone, rank);
        snprintf(path, sizeof path, "%s/checkpoint.%d", argv[1], saver);
        check(gw_checkpoint_load(self.checkpoint, path));
        check(gw_checkpoint_get_value(self.checkpoint, "steps", &saved));
        require(saved != NULL, "the checkpoint has no steps");
        train(&self, (int)strtol(saved, NULL, 10), saver);
        snprintf(path, sizeof path, "%s/resumed.%d.%d", argv[1], saver, rank);
        dump(&self, path);
        tear_down(&self);
    }
    check(gw_release(alone));
    check(gw_release(world));
    check(gw_release(context));
    return 0;
}
