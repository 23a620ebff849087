/*
 * How a rank joins rank 0. Rank 0 sends a challenge, the rank a hello, and rank 0 a welcome. The
 * last two prove knowledge of the secret for both sides' random numbers, so neither can be
 * replayed.
 *
 * These layouts must stay as they are, so that different versions can tell each other so.
 */
#ifndef GWI_HANDSHAKE_H
#define GWI_HANDSHAKE_H

#include "transport/rendezvous/secret.h"

typedef struct {
    char magic[8];
    uint8_t random[24];
} gwi_challenge;

typedef struct {
    gwi_challenge challenge; /* the rank's own */
    char version[32];
    int32_t rank, ranks;
    gwi_proof proof;
} gwi_hello;

gw_status gwi_challenge_draw(gwi_challenge *challenge);
bool gwi_challenge_is_valid(const gwi_challenge *challenge);

void gwi_hello_sign(gwi_hello *hello, const gwi_secret *secret, const gwi_challenge *challenge);

typedef enum { GWI_HELLO_GARBAGE, GWI_HELLO_WRONG_SECRET, GWI_HELLO_GENUINE } gwi_hello_kind;
/* The rank of a genuine hello lies below its count of ranks. */
gwi_hello_kind gwi_hello_judge(const gwi_hello *hello, const gwi_secret *secret,
                               const gwi_challenge *challenge);

gwi_proof gwi_welcome(const gwi_hello *hello, const gwi_secret *secret,
                      const gwi_challenge *challenge);

/* Fails unless a rank's version, of up to 31 bytes, is rank 0's. */
gw_status gwi_version_check(const char *first, int rank, const char *version);

#endif
