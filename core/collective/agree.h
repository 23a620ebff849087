/* Small blocking collectives by which the library's own calls keep their ranks in step. */
#pragma once

#include "core/runtime/group.h"

/* An all-gather. `all` is valid until the group's next one. */
gw_status gwi_group_gather(gw_group *group, const char *name, const void *mine, size_t bytes,
                           const void **all);
/* Succeeds only if `status` is GW_OK on every rank. The group stays usable. */
gw_status gwi_group_agree(gw_group *group, const char *name, gw_status status);

/*
 * The one way to compare a value across ranks. `field` lies in the first of the gathered records,
 * which are `stride` bytes apart. Returns the first rank whose field is not rank 0's, or else 0.
 */
int gwi_first_to_differ(const gw_group *group, const void *field, size_t bytes, size_t stride);
#define GWI_FIRST_TO_DIFFER(group, records, field)                                                 \
    gwi_first_to_differ(group, &(records)->field, sizeof(records)->field, sizeof *(records))

/* Fails with "ranks disagree on `subject`", and what rank 0 and `rank` have. */
gw_status gwi_refuse_difference(const gw_group *group, const char *subject, const char *first,
                                int rank, const char *other);
/* Gathers, compares and refuses a value that is its own description. The group stays usable. */
gw_status gwi_group_compare(gw_group *group, const char *name, const char *subject,
                            const gwi_text *mine);
