/* An export, and opening it again, with each allocation failing in turn. */
#include "tests/checkpoint/files.h"
#include "tests/checkpoint/trainer.h"
#include "tests/support/allocations.h"

static gw_status open_and_verify(gw_group *group, const test_path *folder) {
    gw_checkpoint_reader *reader = NULL;
    gw_status status = gw_checkpoint_reader_create(group, folder->text, &reader);
    if (status == GW_OK)
        status = gw_checkpoint_reader_verify(reader);
    gw_release(reader);
    return status;
}

RANK_TEST(an_export_survives_each_failed_allocation, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self), out = path_in(&folder, "out");
    test_trainer trainer =
        trainer_create(self->world, (test_recipe){.rule = GW_ADAM, .dtype = GW_FLOAT32});
    gw_checkpoint_reader *reader;
    gw_export_options options;
    OK(gw_export_options_init(&options, sizeof options));
    options.max_file_bytes = 1;
    OK(gw_checkpoint_save(trainer.checkpoint, folder.text));
    OK(gw_checkpoint_reader_create(self->world, folder.text, &reader));
    for (int opens = 0; opens < 2; opens++) {
        bool failed = true;
        for (long doomed = 0; failed; doomed++) {
            expect_note("%s, allocation %ld", opens ? "opening" : "exporting", doomed);
            const long live = allocations_live();
            allocations_watch(doomed);
            const gw_status status = opens
                                         ? open_and_verify(self->world, &out)
                                         : gw_checkpoint_reader_export(reader, out.text, &options);
            failed = allocations_failed();
            allocations_watch(-1);
            RETURNS(status, failed ? GW_ERROR_MEMORY : GW_OK);
            EXPECT_EQUAL(allocations_live(), live);
            EXPECT_EQUAL(folder_find(&folder, "out", NULL), opens || !failed);
        }
    }
    RELEASE(reader);
    trainer_free(&trainer);
    folder_remove(self, &folder);
}
