/* A run that is saved and loaded ends with the bits of one that never stopped. */
#include "tests/checkpoint/files.h"
#include "tests/checkpoint/trainer.h"
#include "tests/support/model.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    int ranks;
    bool shard, channels_last;
} placement;

static test_recipe placed(test_recipe recipe, placement how) {
    recipe.shard = how.shard;
    recipe.channels_last = how.channels_last;
    return recipe;
}

static void expect_same_run(const test_trainer *resumed, const test_trainer *unbroken) {
    for (int i = 0; i < TRAINED; i++) {
        const gw_tensor_info wanted = tensor_info(unbroken->weights[i]);
        EXPECT_BITS(wanted.dtype, tensor_data(resumed->weights[i]), wanted.data, wanted.elements);
    }
    EXPECT(trainer_digest(resumed) == trainer_digest(unbroken));
}

static void expect_sliced_kernel(const test_path *folder, bool stepped, bool sliced) {
    const test_path manifest = path_in(folder, MANIFEST);
    size_t size;
    char *text = file_read(&manifest, &size);
    const char *entry = strstr(text, "\"kernel:"), *slices = entry ? strstr(entry, "slices") : NULL;
    EXPECT((entry != NULL) == stepped);
    EXPECT((slices && slices < strchr(entry, '}')) == (stepped && sliced));
    free(text);
}

static void check_resuming(test_rank *self, gw_group *const *groups, const test_path *folder,
                           test_recipe recipe, placement from, placement to, int steps) {
    expect_note("rule %d, type %d, %d steps; ranks, sharded, channels last: %d %d %d to %d %d %d",
                recipe.rule, recipe.dtype, steps, from.ranks, from.shard, from.channels_last,
                to.ranks, to.shard, to.channels_last);
    if (self->rank < from.ranks) {
        test_trainer stopped = trainer_create(groups[from.ranks], placed(recipe, from));
        trainer_run(&stopped, steps);
        OK(gw_checkpoint_save(stopped.checkpoint, folder->text));
        expect_sliced_kernel(folder, steps > 0, from.shard && from.ranks > 1);
        trainer_free(&stopped);
    }
    rank_meet(self);
    if (self->rank < to.ranks) {
        test_trainer resumed = trainer_create(groups[to.ranks], placed(recipe, to)),
                     unbroken = trainer_create(groups[to.ranks], placed(recipe, to));
        trainer_run(&unbroken, steps);
        trainer_run(&resumed, steps + 1); /* so that all it holds must be replaced */
        OK(gw_checkpoint_load(resumed.checkpoint, folder->text));
        expect_same_run(&resumed, &unbroken);
        trainer_run(&resumed, 3);
        trainer_run(&unbroken, 3);
        expect_same_run(&resumed, &unbroken);
        trainer_free(&resumed);
        trainer_free(&unbroken);
    }
    rank_meet(self);
}

static placement random_placement(uint64_t *random, int ranks, bool shard) {
    const int count = 1 + (int)random_below(random, ranks);
    return (placement){count, shard, random_below(random, 2)};
}

RANK_TEST(resuming_gives_the_bits_of_never_stopping, .ranks = {3}) {
    const test_path folder = folder_create(self);
    gw_group *groups[MOST_RANKS + 1] = {0};
    for (int ranks = 1; ranks <= self->ranks; ranks++)
        groups[ranks] = first_ranks(self, ranks);
    uint64_t random = 15;
    for (gw_rule rule = GW_ADAM; rule <= GW_LION; rule++)
        for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BFLOAT16; dtype++) {
            const int sharding =
                (rule + dtype) % 4; /* so that each rule and each type meets all four */
            const test_recipe recipe = {rule, dtype, .scaled = random_below(&random, 2)};
            const placement from = random_placement(&random, self->ranks, sharding / 2),
                            to = random_placement(&random, self->ranks, sharding % 2);
            check_resuming(self, groups, &folder, recipe, from, to, (int)random_below(&random, 5));
        }
    release_all(COUNT(groups), (void *const *)groups);
    folder_remove(self, &folder);
}

RANK_TEST(two_stages_with_replicas_make_one_checkpoint, .ranks = {4}) {
    const test_path folder = folder_create(self);
    const int stage = self->rank % 2;
    gw_group *replicas, *alone;
    OK(gw_group_split(self->world, stage, 0, &replicas));
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    const test_recipe recipes[] = {{GW_ADAMW, GW_BFLOAT16, .prefix = "stage0."},
                                   {GW_LION, GW_FLOAT32, .prefix = "stage1."}};
    test_trainer own = trainer_create(replicas, placed(recipes[stage], (placement){.shard = true}));
    trainer_run(&own, 2 + stage);
    gw_checkpoint *whole;
    OK(gw_checkpoint_create(self->world, &whole));
    trainer_add_to(&own, whole);
    OK(gw_checkpoint_save(whole, folder.text));
    const uint64_t saved = trainer_digest(&own);
    trainer_run(&own, 1);
    OK(gw_checkpoint_load(whole, folder.text));
    EXPECT(trainer_digest(&own) == saved);

    /* One process can load any stage. */
    test_trainer other = trainer_create(alone, recipes[!stage]),
                 unbroken = trainer_create(alone, recipes[!stage]);
    trainer_run(&unbroken, 2 + !stage);
    OK(gw_checkpoint_load(other.checkpoint, folder.text));
    expect_same_run(&other, &unbroken);
    RELEASE(whole, replicas, alone);
    trainer_free(&own);
    trainer_free(&other);
    trainer_free(&unbroken);
    folder_remove(self, &folder);
}

/* Ten elements with gradients 1 to 10, after `steps` steps and perhaps a load before or a save. */
static void run_ten(gw_group *group, const char *load, int steps, const char *save, float *result) {
    gw_reducer_options sum = reducer_defaults();
    sum.divisor = GW_DIVIDE_BY_ONE;
    test_model model = model_create(group, &sum, PARAMETERS({"ten", GW_FLOAT32, GW_DENSE, 10, 0}));
    gw_optimizer_options options;
    gw_rule_options rule;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint;
    int32_t rank;
    OK(gw_group_rank(group, &rank));
    OK(gw_optimizer_options_init(&options, sizeof options));
    options.shard = true;
    OK(gw_optimizer_create(model.parameters, &options, &optimizer));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_ADAM));
    OK(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));
    OK(gw_checkpoint_create(group, &checkpoint));
    OK(gw_checkpoint_add_parameters(checkpoint, "", model.parameters));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", optimizer));
    if (load)
        OK(gw_checkpoint_load(checkpoint, load));
    for (int64_t step; steps--;) {
        OK(gw_optimizer_get_steps(optimizer, 0, &step));
        gw_tensor *gradient = tensor_zeros(GW_FLOAT32, INTS(10));
        for (int i = 0; i < 10 && rank == 0; i++)
            element_set(GW_FLOAT32, tensor_data(gradient), i, (double)(i + 1 - 3 * step));
        OK(model_submit(&model, 0, gradient));
        OK(model_finish(&model));
        OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
        RELEASE(gradient);
    }
    if (save)
        OK(gw_checkpoint_save(checkpoint, save));
    for (int i = 0; i < 10; i++)
        result[i] = (float)tensor_get(model.weights[0], i);
    RELEASE(checkpoint, optimizer);
    model_free(&model);
}

RANK_TEST(ten_sharded_elements_saved_on_4_ranks_load_on_1_6_and_12, .ranks = {12},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    float unbroken[10], resumed[10];
    gw_group *alone, *four = first_ranks(self, 4);
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    run_ten(alone, NULL, 4, NULL, unbroken);
    if (four)
        run_ten(four, NULL, 2, folder.text, resumed);
    for (const int *ranks = (int[]){1, 6, 12, 0}; *ranks; ranks++) {
        gw_group *group = first_ranks(self, *ranks);
        if (!group)
            continue;
        run_ten(group, folder.text, 2, NULL, resumed);
        EXPECT_BITS(GW_FLOAT32, resumed, unbroken, 10);
        RELEASE(group);
    }
    RELEASE(alone, four);
    folder_remove(self, &folder);
}

RANK_TEST(hyperparameters_and_the_loss_scale_keep_their_bits, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    test_trainer trainer =
        trainer_create(self->world, (test_recipe){GW_ADAMW, GW_FLOAT32, .scaled = true});
    gw_rule_options rule = {.size = sizeof rule};
    OK(gw_optimizer_get_rule(trainer.optimizer, 0, &rule));
    const gw_rule_options first = rule;
    rule.learning_rate = 0.1 + 0.2;
    rule.beta1 = 0x1.fffffffffffffp-1;
    rule.beta2 = 0x1p-1074;
    rule.epsilon = 0x1.0000000000001p+100;
    rule.weight_decay = -0.0;
    rule.maximize = 1;
    OK(gw_optimizer_set_rule(trainer.optimizer, 0, &rule));
    OK(gw_optimizer_set_loss_scale(trainer.optimizer, 0x1.5555555555555p+70, INT32_MAX, 7));
    OK(gw_optimizer_set_steps(trainer.optimizer, BIAS, (INT64_C(1) << 62) - 1));
    const uint64_t saved = trainer_digest(&trainer);
    OK(gw_checkpoint_save(trainer.checkpoint, folder.text));
    OK(gw_optimizer_set_rule(trainer.optimizer, 0, &first));
    OK(gw_optimizer_set_loss_scale(trainer.optimizer, 2, 0, 0));
    OK(gw_optimizer_set_steps(trainer.optimizer, BIAS, 0));
    OK(gw_checkpoint_load(trainer.checkpoint, folder.text));
    EXPECT(trainer_digest(&trainer) == saved);
    trainer_free(&trainer);
    folder_remove(self, &folder);
}
