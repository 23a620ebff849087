#pragma once

#include "tests/support/expect.h"

/* A bit for each rank of the job that is in the group. */
static inline uint32_t members_of(const gw_group *group) {
    uint32_t members = 0;
    int32_t size = 0, job_rank = 0;
    OK(gw_group_size(group, &size));
    for (int rank = 0; rank < size; rank++) {
        OK(gw_group_job_rank(group, rank, &job_rank));
        members |= 1U << job_rank;
    }
    return members;
}
