/*
 * Entries that the sender may change as soon as its call returns. They are sent in place for as
 * long as the peer takes them faster than they could be copied, and only the rest is copied.
 */
#ifndef GWI_CHANNEL_TRANSIENT_H
#define GWI_CHANNEL_TRANSIENT_H

#include "core/channel/channel.h"

/*
 * Replaces each transient entry of a send's own message by a view, which still points at the
 * caller's memory but holds room for a copy. `bytes` is their size in all.
 */
gw_status gwi_transient_prepare(gw_channel *channel, gw_message *message, size_t *bytes);

/* Returns once the started `work`, which packs `packer`, no longer needs the caller's memory. */
void gwi_transient_detach(gwi_queue *queue, gwi_work *work, const gwi_packer *packer, size_t bytes);

#endif
