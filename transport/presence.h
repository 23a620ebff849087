/* What a rank can find out about another, apart from any lane. */
#ifndef GWI_PRESENCE_H
#define GWI_PRESENCE_H

#include "transport/link.h"

/* From now on, a rank of another host that is waited for is lost after `heartbeat` of silence. */
gw_status gwi_presence_start(gwi_link *link, double heartbeat);

gwi_presence gwi_presence_of(const gwi_link *link, int peer);

/* What `peer` last did, as far as this rank has heard. Returns false if it has heard nothing. */
bool gwi_presence_activity(const gwi_link *link, int peer, gwi_activity *activity);

#endif
