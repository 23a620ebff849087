#include "transport/rendezvous/handshake.h"

#include "core/base/object.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

/* Whoever has seen a proof can try guesses at leisure. */
enum { SHORTEST_SECRET = 16 };

static struct {
    int (*init)(void);
    int (*hash)(uint8_t *out, size_t out_bytes, const void *in, unsigned long long in_bytes,
                const uint8_t *key, size_t key_bytes);          /* BLAKE2b */
    int (*compare)(const void *a, const void *b, size_t bytes); /* in constant time */
} sodium;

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

gw_status gwi_secret_check(const char *text) {
    if (!text || strlen(text) < SHORTEST_SECRET)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "a rendezvous needs a secret (GRADWIRE_SECRET) of at least %d bytes, the "
                        "same on every rank, such as one from: openssl rand -hex 16",
                        SHORTEST_SECRET);
    return GW_OK;
}

gw_status gwi_secret_derive(const char *text, gwi_secret *secret) {
    GWI_TRY(gwi_secret_check(text));
    static gwi_once loading = {.function = load};
    GWI_TRY(gwi_once_run(&loading));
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

static const char MAGIC[8] = {'g', 'r', 'a', 'd', 'w', 'i', 'r', 'e'};

/* Part of what is proved, so that one side's proof is no use as the other's. */
enum { BY_RANK = 1, BY_RANK_0 = 2 };

gw_status gwi_challenge_draw(gwi_challenge *challenge) {
    memcpy(challenge->magic, MAGIC, sizeof MAGIC);
    if (getentropy(challenge->random, sizeof challenge->random) != 0)
        return GWI_FAIL_ERRNO("cannot draw a random number");
    return GW_OK;
}

bool gwi_challenge_is_valid(const gwi_challenge *challenge) {
    return memcmp(challenge->magic, MAGIC, sizeof MAGIC) == 0;
}

static gwi_proof prove(int32_t speaker, const gwi_hello *hello, const gwi_secret *secret,
                       const gwi_challenge *challenge) {
    struct {
        int32_t speaker;
        gwi_challenge challenge;
        gwi_hello hello;
    } said = {speaker, *challenge, *hello};
    return gwi_secret_prove(secret, &said, sizeof said - sizeof hello->proof);
}

void gwi_hello_sign(gwi_hello *hello, const gwi_secret *secret, const gwi_challenge *challenge) {
    hello->proof = prove(BY_RANK, hello, secret, challenge);
}

gwi_hello_kind gwi_hello_judge(const gwi_hello *hello, const gwi_secret *secret,
                               const gwi_challenge *challenge) {
    if (!gwi_challenge_is_valid(&hello->challenge) || hello->rank < 0 ||
        hello->rank >= hello->ranks)
        return GWI_HELLO_GARBAGE;
    const gwi_proof expected = prove(BY_RANK, hello, secret, challenge);
    return gwi_secret_verify(secret, &hello->proof, &expected) ? GWI_HELLO_GENUINE
                                                               : GWI_HELLO_WRONG_SECRET;
}

gwi_proof gwi_welcome(const gwi_hello *hello, const gwi_secret *secret,
                      const gwi_challenge *challenge) {
    return prove(BY_RANK_0, hello, secret, challenge);
}

gw_status gwi_version_check(const char *first, int rank, const char *version) {
    if (strncmp(first, version, 31) == 0)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_MISMATCH, "rank 0 runs Gradwire %.31s, but rank %d runs %.31s", first,
                    rank, version);
}
