/* Pipelines side by side, whose ranks in the same place are each other's replicas. */
#ifndef GWI_GRID_H
#define GWI_GRID_H

#include "core/group.h"

gw_status gwi_group_grid(gw_group *group, int depth, gw_group **pipeline, gw_group **replicas);

#endif
