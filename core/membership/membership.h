/* The collective calls that make groups from a group, or end one. */
#pragma once

#include "core/runtime/group.h"

gw_status gwi_group_split(gw_group *group, int color, int key, gw_group **part);
/* A group of the same ranks, for work whose order must not depend on the caller's collectives. */
gw_status gwi_group_duplicate(gw_group *group, gw_group **copy);
/* Pipelines side by side, whose ranks in the same place are each other's replicas. */
gw_status gwi_group_grid(gw_group *group, int depth, gw_group **pipeline, gw_group **replicas);
gw_status gwi_group_shrink(gw_group *group, gw_group **survivors);
gw_status gwi_group_close(gw_group *group);
