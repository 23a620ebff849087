/* Look-ups that the library spreads over its threads, and that the caller's threads make at once.
 */
#include "tests/table/model.h"

#include <pthread.h>

/* Odd ranks have two threads, and each batch is several tasks' worth. */
RANK_TEST(large_look_ups_are_split_between_threads, .ranks = {2}) {
    const table_site site = site_on_host(self);
    table_model model = tables_create(&site, (table_recipe){FORMS({GW_FLOAT32, 2500, 64})});
    uint64_t state = 1;
    batch batches[8];
    for (int i = 0; i < COUNT(batches); i++) {
        const gw_pooling pooling = i / 2;
        batches[i] = batch_even(&state, model.recipe.forms[0], pooling, pooling ? 400 : 1200,
                                pooling ? 3 : 1);
        batches[i].rank = i % 2;
        batches[i].options.trains_sample_weights = pooling == GW_POOL_SUM;
        if (pooling == GW_POOL_SUM)
            batches[i].weights = draw_values(&state, batches[i].length);
    }
    tables_pass(&model, COUNT(batches), batches);
    EXPECT(!tables_step(&model, &state));
    batches_free(COUNT(batches), batches);
    tables_free(&model);
}

typedef struct {
    const table_model *model;
    uint64_t state;
    pthread_t thread;
} reader;

static void *read_rows(void *user) {
    reader *self = user;
    const table_form form = self->model->recipe.forms[0];
    for (int round = 0; round < 40; round++) {
        batch ids = round % 20 ? batch_draw(&self->state, form, round % 4)
                               : batch_even(&self->state, form, GW_POOL_SUM, 20, 60);
        const posed_lookup posed = tables_pose(self->model, &ids);
        OK(gw_sharding_look_up(self->model->sharding, 1, &posed.lookup, GW_STREAM_NONE));
        tables_expect_output(self->model, &ids, posed);
        RELEASE(posed.lookup, posed.output);
        batches_free(1, &ids);
    }
    return NULL;
}

RANK_TEST(threads_look_up_in_a_single_copy_at_once, .ranks = {2}, .shm_only = true) {
    const table_site site = site_on_host(self);
    table_model model = tables_create(&site, (table_recipe){FORMS({GW_FLOAT32, 100, 64})});
    EXPECT(model.is_single_copy);
    reader readers[3];
    const int count = 2 + self->rank;
    for (int i = 0; i < count; i++) {
        readers[i] = (reader){&model, .state = (uint64_t)i};
        EXPECT(pthread_create(&readers[i].thread, NULL, read_rows, &readers[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        EXPECT(pthread_join(readers[i].thread, NULL) == 0);
    tables_free(&model);
}
