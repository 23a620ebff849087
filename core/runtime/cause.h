/*
 * Tells `gradwire run` which rank caused this one's failure, since the first rank to exit is often
 * one that only heard of it. Under any other launcher, these do nothing.
 */
#pragma once

#include "core/runtime/group.h"

/* Call before peers hear of the failure, so that their notes are later. The first one stands. */
void gwi_cause_note(const gw_group *group, gw_status status);
/* This rank has recovered, so its exit will have another cause. */
void gwi_cause_withdraw(const gw_context *context);
