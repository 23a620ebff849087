/* What one rank of a pipeline does in a step, and the grid of ranks that runs such steps. */
#ifndef GWI_SCHEDULE_H
#define GWI_SCHEDULE_H

#include "core/group.h"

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

gw_status gwi_group_grid(gw_group *group, int depth, gw_group **pipeline, gw_group **replicas);

#endif
