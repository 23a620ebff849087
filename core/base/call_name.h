/* The call that a thread's user has made, which messages name in place of the steps inside it. */
#pragma once

#include "core/base/memory.h"

#include <stdbool.h>

enum { GWI_CALL_NAME_BYTES = 32 };

/* The calling thread's, or null. */
const char *gwi_call_name(void);
/* Copies `name`. Null or "" removes it. */
gw_status gwi_call_name_set(const char *name);

/* A declaration: to the end of its block, `name` stands in unless the thread has one already. */
#define GWI_SCOPED_CALL_NAME(name)                                                                 \
    GWI_SCOPED(gwi_call_name_leave)                                                                \
    __attribute__((unused)) const bool named_ = gwi_call_name_enter(name)
bool gwi_call_name_enter(const char *name);
void gwi_call_name_leave(const bool *has_entered);
