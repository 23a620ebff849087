#include "transport/rendezvous/handshake.h"

#include <string.h>
#include <unistd.h>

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
