/* The public collectives: each checks its tensors, and describes them as an operation. */
#pragma once

#include "core/runtime/group.h"

gw_status gwi_all_reduce(gw_group *group, gw_tensor *tensor, gw_reduction reduction,
                         gw_stream stream, gw_request **request);
gw_status gwi_reduce_scatter(gw_group *group, gw_tensor *input, gw_tensor *output,
                             gw_reduction reduction, const int64_t *counts, gw_stream stream,
                             gw_request **request);
gw_status gwi_all_gather(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *counts, gw_stream stream, gw_request **request);
gw_status gwi_all_to_all(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *input_counts, const int64_t *output_counts,
                         gw_stream stream, gw_request **request);
gw_status gwi_broadcast(gw_group *group, gw_tensor *tensor, int root, gw_stream stream,
                        gw_request **request);
/* `flags` may be null. */
gw_status gwi_named_barrier(gw_group *group, const char *name, gw_tensor *flags,
                            gw_request **request);

gw_status gwi_check_root(const gw_group *group, int root);
