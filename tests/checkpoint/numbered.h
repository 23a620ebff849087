/* Checkpoints that hold one number throughout, so that a mixture of two cannot pass for either. */
#pragma once

#include "tests/checkpoint/files.h"

/* Two tensors, so that each of two ranks writes one. */
typedef struct {
    gw_tensor *halves[2];
    gw_checkpoint *checkpoint;
} state;

state state_create(gw_group *group);
void state_free(state *s);
/* The number that it holds. */
int state_number(const state *s);

void state_fill(state *s, int number);

gw_status save_number(state *s, const test_path *folder, int number);
int load_number(gw_group *group, const test_path *folder);
