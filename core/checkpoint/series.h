/* Numbered checkpoints in the folders of one parent: step-100, step-200 and so on. */
#pragma once

#include "core/checkpoint/checkpoint.h"

gw_status gwi_series_save(gw_checkpoint *checkpoint, const char *parent, gwi_retention retention,
                          gw_request **request);
gw_status gwi_series_find_latest(gw_group *group, const char *parent, int64_t *number);
/* Once the checkpoint at `path` is whole. What cannot be removed is left to the next save. */
void gwi_series_prune(const char *path, gwi_retention retention);
