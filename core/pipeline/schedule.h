/* What one rank of a pipeline does in a step. */
#pragma once

#include "core/base/object.h"

extern const gwi_kind gwi_schedule_kind;

typedef struct {
    gw_action action;
    int32_t stage, microbatch, peer;
} gwi_instruction;

struct gw_schedule {
    gwi_object object;
    int count;
    gwi_instruction instructions[];
};

gw_status gwi_schedule_create(gw_schedule_kind kind, int rank, int ranks, int stages,
                              int microbatches, gw_schedule **schedule);
