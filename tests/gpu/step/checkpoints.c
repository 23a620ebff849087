/* A checkpoint is the same whether a GPU or the host saved it, and either can load it. */
#include "tests/checkpoint/files.h"
#include "tests/gpu/step/learner.h"

#include <stdlib.h>

static learner *student(gw_group *group, bool on_gpu, bool transposed) {
    gw_optimizer_options options = optimizer_defaults();
    options.dynamic_loss_scale = 1;
    options.growth_interval = 2;
    /* The state of the first is more than a block of a file. */
    return learner_follow(
        learner_create(group, on_gpu, options, plain_value,
                       LAYERS({GW_BFLOAT16, 523, 521, .transposed = transposed},
                              {GW_FLOAT64, 9, 4, GW_SPARSE}, {GW_FLOAT32, 0, 2},
                              {GW_FLOAT16, 3, 5, .transposed = transposed, .stays = true})),
        rule_of(GW_LION, 0.01));
}

static void train(learner *self, uint64_t first, uint64_t end) {
    for (uint64_t step = first; step < end; step++) {
        learner_feed(self, plain_value, step, step == 1 ? 1 : -1);
        learner_give(self, 3, NULL);
        if (self->on_gpu)
            gpu_delay((gwi_stream){0, self->stream}, 0.01);
        OK(learner_step(self));
    }
}

static gw_checkpoint *checkpoint_of(gw_group *group, learner *self) {
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(group, &checkpoint));
    OK(gw_checkpoint_add_parameters(checkpoint, "", self->list));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", self->optimizer));
    return checkpoint;
}

static void transfer(gw_group *group, learner *self, const test_path *folder, bool saving) {
    gw_checkpoint *checkpoint = checkpoint_of(group, self);
    OK((saving ? gw_checkpoint_save : gw_checkpoint_load)(checkpoint, folder->text));
    RELEASE(checkpoint);
}

static char *data_of(const test_path *folder, size_t *size) {
    test_path file;
    EXPECT_EQUAL(folder_find(folder, "*.safetensors", &file), 1);
    return file_read(&file, size);
}

RANK_TEST(a_gpu_saves_the_bytes_of_the_host_and_resumes_from_them, ALONE) {
    const test_path folder = folder_create(self);
    for (int transposed = 0; transposed < 2; transposed++) {
        const twins both = {student(self->world, false, transposed),
                            student(self->world, true, transposed)};
        char *data[2];
        size_t sizes[2];
        EACH_TWIN(both, twin) {
            train(twin, 0, 3);
            transfer(self->world, twin, &folder, true);
            data[twin->on_gpu] = data_of(&folder, &sizes[twin->on_gpu]);
        }
        EXPECT_EQUAL(sizes[1], sizes[0]);
        EXPECT_BITS(GW_UINT8, data[1], data[0], (int64_t)sizes[0]);
        free(data[0]);
        free(data[1]);

        /* A step is still under way, and all that it changes must be replaced. */
        train(both.gpu, 7, 8);
        transfer(self->world, both.gpu, &folder, false);
        expect_same_state(both.gpu, both.host);
        EACH_TWIN(both, twin)
        train(twin, 3, 4);
        twins_finish(both);
    }
    folder_remove(self, &folder);
}

RANK_TEST(a_tensor_of_any_type_passes_through_a_small_buffer, ALONE) {
    static const gw_dtype dtypes[] = {GW_UINT8, GW_INT16, GW_INT32, GW_INT64};
    const test_path folder = folder_create(self);
    for (int i = 0; i < COUNT(dtypes); i++) {
        const int64_t shape[] = {dtypes[i] == GW_INT64 ? 3001 : 7, 1, 10, 11},
                      elements = shape[0] * 110;
        gw_tensor *memory = tensor_zeros(dtypes[i], INTS(elements)), *host;
        pattern_fill(dtypes[i], 3, 0, 0, elements, tensor_data(memory));
        OK(gw_tensor_wrap(tensor_data(memory), dtypes[i], 4, shape,
                          (int64_t[]){11, 1, 11 * shape[0], 1}, NULL, &host));
        gw_tensor *full = gpu_copy_of(host, 0), *rows = tensor_zeros(dtypes[i], 4, shape),
                  *wanted = tensor_zeros(dtypes[i], 4, shape);
        gw_tensor *sides[] = {host, wanted, full, rows};
        if (gpu_controls())
            gpu_controls()->reset_peak();
        for (int side = 0; side < COUNT(sides); side++) {
            gw_checkpoint *checkpoint;
            OK(gw_checkpoint_create(self->world, &checkpoint));
            OK(gw_checkpoint_add_tensor(checkpoint, "buffer", sides[side]));
            OK((side % 2 ? gw_checkpoint_load : gw_checkpoint_save)(checkpoint, folder.text));
            RELEASE(checkpoint);
        }
        EXPECT_BITS(dtypes[i], tensor_data(rows), tensor_data(wanted), elements);
        if (gpu_is_simulated("count memory"))
            EXPECT(gpu_controls()->counts().peak_bytes <=
                   gpu_controls()->counts().bytes + (1 << 20));
        RELEASE(full, rows, wanted, host, memory);
    }
    folder_remove(self, &folder);
}
