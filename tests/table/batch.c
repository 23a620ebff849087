#include "tests/table/batch.h"

#include <stdlib.h>

enum { MOST_BAGS = 12, LONGEST_BAG = 9 };

double draw_value(uint64_t *state) {
    return (double)(random_below(state, 65) - 32) / 16;
}

double *draw_values(uint64_t *state, int64_t count) {
    double *values = test_allocate(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = draw_value(state);
    return values;
}

batch batch_even(uint64_t *state, table_form form, gw_pooling pooling, int64_t bags, int64_t each) {
    batch made = {.index_type = GW_INT64, .bags = bags, .length = bags * each};
    OK(gw_lookup_options_init(&made.options, sizeof made.options));
    made.options.pooling = pooling;
    made.ids = test_allocate(made.length, sizeof *made.ids);
    made.starts = test_allocate(bags + 1, sizeof *made.starts);
    for (int64_t at = 0; at < made.length; at++)
        made.ids[at] = random_below(state, form.rows);
    for (int64_t bag = 0; bag <= bags; bag++)
        made.starts[bag] = bag * each;
    made.gradient = draw_values(state, bags * form.width);
    return made;
}

static void make_uneven(uint64_t *state, batch *self) {
    const int64_t room = self->length;
    self->has_offsets = true;
    self->options.include_last_offset = (int32_t)random_below(state, 2);
    for (int64_t bag = 0; bag < self->bags; bag++)
        self->starts[bag + 1] =
            self->starts[bag] + (random_below(state, 5) ? random_below(state, LONGEST_BAG + 1) : 0);
    self->length = self->starts[self->bags];
    if (self->options.include_last_offset && self->length < room)
        self->length += random_below(state, 2);
}

batch batch_draw(uint64_t *state, table_form form, gw_pooling pooling) {
    const bool pools = pooling != GW_POOL_NONE, is_uneven = pools && random_below(state, 3);
    const int64_t bags = random_below(state, 8) ? 1 + random_below(state, MOST_BAGS) : 0,
                  each = is_uneven ? LONGEST_BAG : random_below(state, LONGEST_BAG);
    batch made = batch_even(state, form, pooling, pools ? bags : bags * each, pools ? each : 1);
    if (is_uneven)
        make_uneven(state, &made);
    const int64_t frequent[] = {form.rows / 2, random_below(state, form.rows)};
    for (int64_t at = 0; at < made.length; at++)
        if (random_below(state, 3) == 0)
            made.ids[at] = frequent[random_below(state, 2)];
    if (made.length && random_below(state, 3) == 0)
        made.options.padding_index = made.ids[random_below(state, made.length)];
    if (pooling == GW_POOL_SUM && random_below(state, 3)) {
        made.weights = draw_values(state, made.length);
        made.options.trains_sample_weights = (int32_t)random_below(state, 2);
    }
    made.index_type = random_below(state, 2) ? GW_INT32 : GW_INT64;
    made.stays_on_host = random_below(state, 3) == 0;
    made.gives_rows = random_below(state, 4) == 0;
    return made;
}

void batches_free(int count, batch *batches) {
    for (batch *each = batches; each < batches + count; each++) {
        free(each->ids);
        free(each->starts);
        free(each->weights);
        free(each->gradient);
    }
}
