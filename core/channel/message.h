/* A list of tensors, each with flags, and each perhaps "none". */
#pragma once

#include "core/tensor/tensor.h"

extern const gwi_kind gwi_message_kind;

typedef struct {
    gw_tensor *tensor; /* null for "none" */
    gw_entry_flags flags;
} gwi_entry;

struct gw_message {
    gwi_object object;
    gwi_entry *entries;
    int count;
    gwi_block entry_memory;
    atomic_bool receiving; /* a channel is filling it, perhaps on another thread */
};

gw_status gwi_message_create(gw_message **message);
/* A message of the same entries, which later changes to the first do not reach. */
gw_status gwi_message_copy(const gw_message *message, gw_message **copy);
/* Retains `tensor`. */
gw_status gwi_message_add(gw_message *message, gw_tensor *tensor, gw_entry_flags flags);
void gwi_message_clear(gw_message *message);
gw_status gwi_message_reply(const gw_message *forward, int count, gw_tensor *const *gradients,
                            gw_message *reply);

/* Checks a caller's handle, and that no receive is filling it. */
gw_status gwi_message_check(const gw_message *message, const char *argument);
/* Whether an entry can travel with these flags. A `dtype` of 0 stands for "none". */
gw_status gwi_entry_check_flags(gw_entry_flags flags, gw_dtype dtype, gw_layout layout);
/* Whether `reply` holds gradients for `forward`. If not, it fails with `status`. */
gw_status gwi_message_check_reply(const gw_message *forward, const gw_message *reply,
                                  gw_status status);
/* Whether the rows of all sparse entries are in range. If not, it fails with `status`. */
gw_status gwi_message_check_rows(const gw_message *message, gw_status status);

/* Puts an entry's number before this thread's message. */
#define GWI_FAIL_ENTRY(status, index) GWI_FAIL(status, "entry %d: %s", index, gwi_error_message())
