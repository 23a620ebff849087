/* What must hold wherever tables lie. host.c and tests/gpu/step/tables.c run these. */
#pragma once

#include "tests/table/model.h"

/* lookups.c */
void look_up_at_random(const table_site *site, int rounds);
void rescale_rows(const table_site *site, bool offload);
void overlap_look_ups(const table_site *site);
void count_collectives(const table_site *site);

/* training.c */
void train_under_every_rule(const table_site *site, bool offload);
void finish_and_clear(const table_site *site);
void clip_with_a_layer(const table_site *site, bool tables_stay_on_host, bool offload);
void skip_steps(const table_site *site, bool offload);

/* writes.c */
void write_rows(const table_site *site, bool offload);

/* failures.c */
void survive_bad_ids(const table_site *site);

/* checkpoints.c: each stage loads what the one before saved, trains, and saves. */
typedef struct {
    int ranks; /* the first so many of the job */
    bool on_host, is_plain, offload;
} table_stage;
#define STAGES(...) COUNT(((table_stage[]){__VA_ARGS__})), ((const table_stage[]){__VA_ARGS__})
void move_checkpoints(const table_site *site, int count, const table_stage *stages);
