/* A saved table is an ordinary tensor to whoever loads it, in any order of its dimensions. */
#include "tests/checkpoint/files.h"
#include "tests/table/model.h"

enum { ROWS = 23, WIDTH = 6 };

RANK_TEST(a_table_loads_into_a_transposed_tensor_and_back, .ranks = {3}) {
    const test_path folder = folder_create(self);
    const table_site site = site_on_host(self);
    table_model model = tables_create(&site, (table_recipe){FORMS({GW_FLOAT32, ROWS, WIDTH})});
    static float columns[WIDTH][ROWS];
    gw_tensor *transposed;
    gw_checkpoint *sharded, *plain;
    OK(gw_tensor_wrap(columns, GW_FLOAT32, INTS(ROWS, WIDTH), (int64_t[]){1, ROWS}, NULL,
                      &transposed));
    OK(gw_checkpoint_create(self->world, &sharded));
    OK(gw_checkpoint_create(self->world, &plain));
    OK(gw_checkpoint_add_parameters(sharded, "", model.list));
    OK(gw_checkpoint_add_tensor(plain, "table 0", transposed));

    OK(gw_checkpoint_save(sharded, folder.text));
    OK(gw_checkpoint_load(plain, folder.text));
    for (int i = 0; i < ROWS * WIDTH; i++) {
        EXPECT_EQUAL(columns[i % WIDTH][i / WIDTH], model.mirrors[0].stored[i]);
        model.mirrors[0].elements[i].weight = columns[i % WIDTH][i / WIDTH] = (float)i;
    }
    OK(gw_checkpoint_save(plain, folder.text));
    OK(gw_checkpoint_load(sharded, folder.text));
    tables_expect_weights(&model);
    RELEASE(sharded, plain, transposed);
    tables_free(&model);
    folder_remove(self, &folder);
}

/* Checkpoints hold rows in this order, so these owners can never change. */
RANK_TEST(the_order_of_rows_stays_as_it_was_saved, .ranks = {3}, .shm_only = true) {
    static const char owners[ROWS + 1] = "01201220120112012012001";
    const table_site site = site_on_host(self);
    table_model model = tables_create(&site, (table_recipe){FORMS({GW_FLOAT32, ROWS, WIDTH})});
    gw_tensor *ids;
    OK(gw_sharding_own_rows(model.sharding, 0, &ids));
    int64_t next = 0;
    for (int row = 0; row < ROWS; row++)
        if (owners[row] - '0' == self->rank)
            EXPECT_EQUAL(tensor_get(ids, next++), row);
    EXPECT_EQUAL(tensor_info(ids).elements, next);
    RELEASE(ids);
    tables_free(&model);
}
