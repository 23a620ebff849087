/*
 * Trains a text classifier on any number of ranks:
 *
 *     gradwire run -n 2 classifier FILE
 *
 * The model looks up a text's words and word pairs in a large table, takes the mean of those rows,
 * and applies a linear layer and softmax. This file computes each rank's gradients. Gradwire
 * averages them across ranks and takes the Adam step.
 */
#include "corpus.h"

#include <errno.h>
#include <gradwire.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WIDTH = 32, BATCH = 256, EPOCHS = 3, HOLD_OUT_EVERY = 10 };
enum { TABLE, WEIGHT, BIAS, PARAMETERS };

#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

/* ---- Helpers ---- */

static _Noreturn void die(const char *what, const char *why) {
    fprintf(stderr, "classifier: %s: %s\n", what, why);
    exit(1);
}

/* A rank that fails can simply exit: the others get an error, and do not wait for it. */
static void check(gw_status status) {
    if (status != GW_OK)
        die(gw_status_name(status), gw_last_error());
}

static void *allocate(int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    if (!memory)
        die("cannot allocate", "out of memory");
    return memory;
}

static float *floats_of(const gw_tensor *tensor) {
    gw_tensor_info info = {.size = sizeof info};
    check(gw_tensor_describe(tensor, &info));
    return info.data;
}

/* SplitMix64. */
static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* ---- The model: plain C, with no word of ranks ---- */

typedef struct model {
    int classes;
    float *table, *weight, *bias; /* [BUCKETS, WIDTH], [classes, WIDTH] and [classes] */
    float *weight_gradient, *bias_gradient;
    /* A batch touches few rows of the table, so its gradient is a list of rows. */
    int64_t rows, *row_indices;
    float *row_gradients;
} model;

/* Computes a text's mean row and its score for each class. Returns the best class. */
VECTORIZED static int forward(const model *net, const example *text, float *restrict mean,
                              float *restrict scores) {
    float sum[WIDTH] = {0};
    for (int64_t i = 0; i < text->length; i++) {
        const float *row = net->table + (int64_t)text->features[i] * WIDTH;
        for (int k = 0; k < WIDTH; k++)
            sum[k] += row[k];
    }
    float share = text->length ? 1 / (float)text->length : 0;
    for (int k = 0; k < WIDTH; k++)
        mean[k] = sum[k] * share;

    int best = 0;
    for (int64_t c = 0; c < net->classes; c++) {
        /* Eight separate sums, since a compiler may not reorder a single one into vectors. */
        const float *row = net->weight + c * WIDTH;
        float s[8];
        for (int k = 0; k < 8; k++)
            s[k] = row[k] * mean[k] + row[k + 8] * mean[k + 8] + row[k + 16] * mean[k + 16] +
                   row[k + 24] * mean[k + 24];
        scores[c] =
            net->bias[c] + ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
        if (scores[c] > scores[best])
            best = (int)c;
    }
    return best;
}
_Static_assert(WIDTH == 32, "forward() sums four groups of eight");

/* Adds `scale` times the gradient of a text's cross-entropy loss. Returns that loss. */
VECTORIZED static float backward(model *net, const example *text, float scale) {
    float mean[WIDTH], mean_gradient[WIDTH] = {0}, scores[MAX_CLASSES], total = 0;
    int best = forward(net, text, mean, scores);
    float highest = scores[best], loss = highest - scores[text->label];
    for (int c = 0; c < net->classes; c++) {
        scores[c] = expf(scores[c] - highest);
        total += scores[c];
    }
    for (int64_t c = 0; c < net->classes; c++) {
        float error = (scores[c] / total - (float)(c == text->label)) * scale;
        net->bias_gradient[c] += error;
        for (int k = 0; k < WIDTH; k++)
            net->weight_gradient[c * WIDTH + k] += error * mean[k];
        for (int k = 0; k < WIDTH; k++)
            mean_gradient[k] += error * net->weight[c * WIDTH + k];
    }
    float share = text->length ? 1 / (float)text->length : 0;
    for (int64_t i = 0; i < text->length; i++, net->rows++) {
        net->row_indices[net->rows] = text->features[i]; /* repeats are fine: they get summed */
        for (int k = 0; k < WIDTH; k++)
            net->row_gradients[net->rows * WIDTH + k] = mean_gradient[k] * share;
    }
    return loss + logf(total);
}

/* Computes the gradients of a batch's mean loss, and returns that loss. */
static float compute_gradients(model *net, const example *batch, int64_t size) {
    memset(net->weight_gradient, 0, sizeof(float) * WIDTH * (size_t)net->classes);
    memset(net->bias_gradient, 0, sizeof(float) * (size_t)net->classes);
    net->rows = 0;
    float loss = 0;
    for (int64_t i = 0; i < size; i++) {
        /* The table is far larger than the cache, so ask early for what later texts need. */
        if (i + 2 < size)
            __builtin_prefetch(batch[i + 2].features);
        for (int64_t j = 0; i + 1 < size && j < batch[i + 1].length; j++) {
            const float *row = net->table + (int64_t)batch[i + 1].features[j] * WIDTH;
            __builtin_prefetch(row);
            __builtin_prefetch(row + WIDTH / 2);
        }
        loss += backward(net, &batch[i], 1 / (float)size);
    }
    return loss / (float)size;
}

/* ---- Training with Gradwire ---- */

typedef struct trainer {
    model net;
    int rank, ranks;
    gw_parameters *parameters;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
    gw_tensor *table_gradient;
} trainer;

/* Adds a matrix, uniform within `bound`. The list keeps the tensor alive, so we need not. */
static float *add_parameter(trainer *self, const char *name, int64_t rows, int64_t columns,
                            gw_layout gradient_layout, float bound, uint64_t *random) {
    gw_tensor *tensor;
    check(gw_tensor_create(GW_FLOAT32, 2, (int64_t[]){rows, columns}, &tensor));
    check(gw_parameters_add(self->parameters, name, tensor, gradient_layout, NULL));
    float *weights = floats_of(tensor);
    for (int64_t i = 0; self->rank == 0 && i < rows * columns; i++)
        weights[i] = ((float)(next_random(random) >> 40) / (1 << 23) - 1) * bound;
    check(gw_release(tensor));
    return weights;
}

/* A dense gradient written straight into the reducer's buffer is never copied. */
static float *gradient_buffer(trainer *self, int index) {
    gw_tensor *buffer;
    check(gw_reducer_buffer(self->reducer, index, &buffer));
    float *gradient = floats_of(buffer);
    check(gw_release(buffer));
    return gradient;
}

static void set_up(trainer *self, gw_group *world, const corpus *data) {
    /* Rank 0 draws the weights, and the broadcast gives every rank the same start. */
    model *net = &self->net;
    uint64_t random = 1;
    float bound = 1 / sqrtf(WIDTH);
    net->classes = data->classes;
    check(gw_parameters_create(world, &self->parameters));
    net->table = add_parameter(self, "table", BUCKETS, WIDTH, GW_SPARSE, 1.0F / WIDTH, &random);
    net->weight = add_parameter(self, "weight", net->classes, WIDTH, GW_DENSE, bound, &random);
    net->bias = add_parameter(self, "bias", net->classes, 1, GW_DENSE, bound, &random);
    check(gw_parameters_commit(self->parameters));
    check(gw_parameters_broadcast(self->parameters, 0, GW_STREAM_NONE, NULL));

    /* In an epoch's last step some ranks may have no batch. Average over those that do. */
    gw_reducer_options options;
    check(gw_reducer_options_init(&options, sizeof options));
    options.divisor = GW_DIVIDE_BY_ACTIVE;
    check(gw_reducer_create(self->parameters, &options, &self->reducer));
    net->weight_gradient = gradient_buffer(self, WEIGHT);
    net->bias_gradient = gradient_buffer(self, BIAS);
    net->row_indices = allocate(BATCH * data->longest, sizeof(int64_t));
    net->row_gradients = allocate(BATCH * data->longest, WIDTH * sizeof(float));
    check(
        gw_tensor_create_sparse(GW_FLOAT32, 2, (int64_t[]){BUCKETS, WIDTH}, &self->table_gradient));

    /* One optimizer serves all three: a sparse gradient updates only its own rows. */
    gw_rule_options adam;
    check(gw_rule_options_init(&adam, sizeof adam, GW_ADAM));
    adam.learning_rate = 0.01;
    check(gw_optimizer_create(self->parameters, NULL, &self->optimizer));
    check(gw_optimizer_add_group(self->optimizer, &adam, PARAMETERS, NULL, NULL));
}

static float train_step(trainer *self, const example *batch, int64_t size) {
    model *net = &self->net;
    float loss = compute_gradients(net, batch, size);
    check(
        gw_tensor_wrap_rows(self->table_gradient, net->rows, net->row_indices, net->row_gradients));
    gw_tensor *gradients[PARAMETERS] = {[TABLE] = self->table_gradient}; /* null: in its buffer */
    check(gw_reducer_submit(self->reducer, PARAMETERS, NULL, gradients, GW_STREAM_NONE));
    check(gw_reducer_finish(self->reducer, GW_STREAM_NONE, NULL));
    check(gw_optimizer_step(self->optimizer, GW_STREAM_NONE, NULL));
    return loss;
}

/* A rank that is out of data takes the others' steps with them, so its weights stay the same. */
static void follow_other_ranks(trainer *self) {
    for (;;) {
        int32_t active;
        check(gw_reducer_join(self->reducer, GW_STREAM_NONE, NULL));
        check(gw_reducer_active(self->reducer, &active));
        if (active == 0)
            return;
        check(gw_optimizer_step(self->optimizer, GW_STREAM_NONE, NULL));
    }
}

/* All ranks shuffle alike, then take batches in turn, so each example is seen exactly once. */
static void train_epoch(trainer *self, example *examples, int64_t count, int epoch) {
    double start = seconds(), loss = 0;
    uint64_t random = (uint64_t)epoch;
    for (int64_t i = count - 1; i > 0; i--) {
        uint64_t j = next_random(&random) % (uint64_t)(i + 1);
        example swapped = examples[i];
        examples[i] = examples[j];
        examples[j] = swapped;
    }
    int steps = 0;
    for (int64_t at = (int64_t)self->rank * BATCH; at < count; at += (int64_t)self->ranks * BATCH) {
        loss += train_step(self, examples + at, count - at < BATCH ? count - at : BATCH);
        if (++steps % 100 == 0 && self->rank == 0)
            printf("epoch %d: %2.0f%%, loss %.3f\n", epoch, 100.0 * (double)at / (double)count,
                   loss / steps);
    }
    follow_other_ranks(self);
    double elapsed = seconds() - start;
    if (self->rank == 0)
        printf("epoch %d: done in %.2f s, loss %.3f, %.0f examples a second\n", epoch, elapsed,
               loss / steps, (double)count / elapsed);
}

static double held_out_accuracy(const model *net, const corpus *data) {
    float mean[WIDTH], scores[MAX_CLASSES];
    int64_t right = 0, seen = 0;
    for (int64_t i = HOLD_OUT_EVERY - 1; i < data->count; i += HOLD_OUT_EVERY, seen++)
        right += forward(net, &data->examples[i], mean, scores) == data->examples[i].label;
    return (double)right / (double)seen;
}

static void read_examples(const char *path, corpus *data) {
    FILE *file = fopen(path, "r");
    if (!file)
        die(path, strerror(errno));
    if (!corpus_read(file, data))
        die(path, data->error);
    fclose(file);
    if (data->count < HOLD_OUT_EVERY)
        die(path, "needs 10 examples or more, since every tenth is held out");
}

int main(int argc, char **argv) {
    if (argc != 2)
        die("usage", "classifier FILE, with lines of the form \"__label__name some text\"");
    setvbuf(stdout, NULL, _IOLBF, 0);
    corpus data;
    read_examples(argv[1], &data);
    example *training = allocate(data.count, sizeof *training);
    int64_t count = 0;
    for (int64_t i = 0; i < data.count; i++)
        if ((i + 1) % HOLD_OUT_EVERY != 0)
            training[count++] = data.examples[i];

    /* The context finds the other ranks from the launcher's variables. Alone, it is rank 0 of 1. */
    gw_context *context;
    gw_group *world;
    gw_context_info job = {.size = sizeof job};
    check(gw_context_create(NULL, &context));
    check(gw_context_describe(context, &job));
    check(gw_context_world(context, &world));
    if (job.rank == 0)
        printf("%lld examples, %d classes; ranks: %d, kernels: %s, transport: %s\n",
               (long long)data.count, data.classes, job.ranks, job.isa,
               strcmp(job.transport, "shm") == 0 ? "shared memory" : job.transport);

    trainer self = {.rank = job.rank, .ranks = job.ranks};
    set_up(&self, world, &data);
    for (int epoch = 1; epoch <= EPOCHS; epoch++)
        train_epoch(&self, training, count, epoch);
    check(gw_context_close(context));
    if (job.rank == 0)
        printf("held-out accuracy: %.4f\n", held_out_accuracy(&self.net, &data));

    void *handles[] = {self.optimizer,  self.reducer, self.table_gradient,
                       self.parameters, world,        context};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
        check(gw_release(handles[i]));
    free(self.net.row_indices);
    free(self.net.row_gradients);
    free(training);
    corpus_free(&data);
    return 0;
}
