/*
 * The small record that ranks exchange in a step, before they update. It sums the gradients' norm
 * over the ranks, and checks that they are about to take the same step.
 */
#pragma once

#include "core/optimizer/optimizer.h"

/* What a rank sends, and then what it has learnt. */
typedef struct {
    uint64_t work;         /* a digest of what a sharded rank is about to do; must be equal */
    gwi_exact_sum squares; /* becomes the sum over the ranks that hold different parts */
    int32_t non_finite;    /* the first parameter with such a gradient on any rank, or -1 */
    int32_t moved;         /* becomes whether any rank's shared memory has moved */
    bool measures;         /* becomes whether any rank needs the norm */
    bool may_differ;     /* gradients may, so one rank alone might see a NaN; becomes any rank's */
    bool device_decides; /* and the host's loss scale is out of date; becomes whether all do */
} gwi_norm_exchange;

/* Notes a parameter whose gradient is not finite, or with -1 none. */
static inline void gwi_note_non_finite(gwi_norm_exchange *norm, int32_t index) {
    if ((uint32_t)index < (uint32_t)norm->non_finite)
        norm->non_finite = index;
}

/*
 * Collective over the list's group. Fails on every rank if `status` is a failure on any, or if
 * their options, rules or `work` differ. The group stays usable.
 */
gw_status gwi_exchange_with_replicas(const gw_optimizer *optimizer, const char *name,
                                     gw_status status, gwi_norm_exchange *norm);

/* The same over `stages`, if there are any, whose rules and work may differ. */
gw_status gwi_exchange_with_stages(const gw_optimizer *optimizer, gw_status status,
                                   gwi_norm_exchange *norm);
