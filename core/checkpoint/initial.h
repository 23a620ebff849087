/*
 * Optimizer state that still has its initial value, as that of a frozen parameter does. It is not
 * saved, and the pages that were never touched stay so.
 */
#ifndef GWI_CHECKPOINT_INITIAL_H
#define GWI_CHECKPOINT_INITIAL_H

#include "core/checkpoint/contents.h"

/* Whether an array is state that never stepped, and this rank's slice of it is as it began. */
gw_status gwi_state_is_initial(const gwi_contents *contents, uint32_t number, bool *initial);
/* Gives this rank's slice of a state array the initial value under its group's present rule. */
gw_status gwi_state_reset(const gwi_contents *contents, uint32_t number);

#endif
