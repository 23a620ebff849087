/* Proofs of knowing a job's secret, by libsodium, which only a job that has one needs. */
#ifndef GWI_SECRET_H
#define GWI_SECRET_H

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

/* Refuses `text` if it is null or short. */
gw_status gwi_secret_derive(const char *text, gwi_secret *secret);

gwi_proof gwi_secret_prove(const gwi_secret *secret, const void *message, size_t bytes);
bool gwi_secret_verify(const gwi_secret *secret, const gwi_proof *given, const gwi_proof *expected);

#endif
