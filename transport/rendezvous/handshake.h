/*
 * How a rank joins rank 0. Rank 0 sends a challenge, the rank a hello, and rank 0 a welcome. The
 * last two prove knowledge of the secret for both sides' random numbers, so neither can be
 * replayed.
 *
 * These layouts must stay as they are, so that different versions can tell each other so.
 */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Zeros stand for no secret, of which every proof is zeros. */
typedef struct {
    bool is_set;
    uint8_t key[32];
} gwi_secret;

typedef struct {
    uint8_t bytes[32];
} gwi_proof;

/* Refuses `text` if it is null or short. Opens libsodium, which only a job with a secret needs. */
gw_status gwi_secret_derive(const char *text, gwi_secret *secret);
/* Only refuses one that is missing or too short. */
gw_status gwi_secret_check(const char *text);

gwi_proof gwi_secret_prove(const gwi_secret *secret, const void *message, size_t bytes);
bool gwi_secret_verify(const gwi_secret *secret, const gwi_proof *given, const gwi_proof *expected);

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
