/* What a rank can find out about another, apart from any lane. */
#ifndef GWI_PRESENCE_H
#define GWI_PRESENCE_H

#include "core/base/text.h"
#include "transport/link.h"

/* From now on, a rank of another host that is waited for is lost after `heartbeat` of silence. */
gw_status gwi_presence_start(gwi_link *link, double heartbeat);

gwi_presence gwi_presence_of(const gwi_link *link, int peer);

/*
 * For a peer that is lost. Fails with the cause if no connection could be made, whatever became of
 * the peer. Otherwise adds to `detail` what the transport knows, if anything, after a semicolon.
 */
gw_status gwi_presence_explain_loss(const gwi_link *link, int peer, gwi_text *detail);

/* Keeps what this rank has heard of `peer` up to date, though it does not wait for it. */
void gwi_presence_refresh(const gwi_link *link, int peer);
/* What `peer` last did, as far as this rank has heard. Returns false if it has heard nothing. */
bool gwi_presence_activity(const gwi_link *link, int peer, gwi_activity *activity);

#endif
