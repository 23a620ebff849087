#include "transport/rendezvous/secret.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* Whoever has seen a proof can try guesses at leisure. */
enum { SHORTEST_SECRET = 16 };

static struct {
    int (*init)(void);
    int (*hash)(uint8_t *out, size_t out_bytes, const void *in, unsigned long long in_bytes,
                const uint8_t *key, size_t key_bytes);          /* BLAKE2b */
    int (*compare)(const void *a, const void *b, size_t bytes); /* in constant time */
} sodium;
static gwi_error outcome;

static gw_status load(void) {
    void *library = dlopen("libsodium.so.26", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        library = dlopen("libsodium.so.23", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                        "a rendezvous needs libsodium (Debian: libsodium23): %s", dlerror());
    sodium.init = (__typeof__(sodium.init))dlsym(library, "sodium_init");
    sodium.hash = (__typeof__(sodium.hash))dlsym(library, "crypto_generichash_blake2b");
    sodium.compare = (__typeof__(sodium.compare))dlsym(library, "sodium_memcmp");
    if (!sodium.init || !sodium.hash || !sodium.compare || sodium.init() < 0)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "libsodium does not start");
    return GW_OK;
}

static void load_once(void) {
    gwi_error_save(&outcome, load());
}

gw_status gwi_secret_derive(const char *text, gwi_secret *secret) {
    if (!text || strlen(text) < SHORTEST_SECRET)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "a rendezvous needs a secret (GRADWIRE_SECRET) of at least %d bytes, the "
                        "same on every rank, such as one from: openssl rand -hex 16",
                        SHORTEST_SECRET);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (outcome.status != GW_OK)
        return gwi_error_raise(&outcome);
    secret->is_set = true;
    sodium.hash(secret->key, sizeof secret->key, text, strlen(text), NULL, 0);
    return GW_OK;
}

gwi_proof gwi_secret_prove(const gwi_secret *secret, const void *message, size_t bytes) {
    gwi_proof proof = {0};
    if (secret->is_set)
        sodium.hash(proof.bytes, sizeof proof, message, bytes, secret->key, sizeof secret->key);
    return proof;
}

bool gwi_secret_verify(const gwi_secret *secret, const gwi_proof *given,
                       const gwi_proof *expected) {
    return !secret->is_set || sodium.compare(given, expected, sizeof *given) == 0;
}
