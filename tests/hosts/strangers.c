/* Whoever lacks the secret can neither join the bootstrap, nor hold it up, nor learn the secret. */
#include "tests/support/reference.h"
#include "tests/support/suite.h"
#include "transport/rendezvous/handshake.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { PORT = 29400, SILENT_CALLERS = 300 };

static struct sockaddr_in first_host(void) {
    return (struct sockaddr_in){AF_INET, htons(PORT), {inet_addr("192.0.2.1")}, {0}};
}

static int call(void) {
    const struct sockaddr_in address = first_host();
    for (;; usleep(1000)) {
        const int connection = socket(AF_INET, SOCK_STREAM, 0);
        EXPECT(connection >= 0);
        if (connect(connection, (const struct sockaddr *)&address, sizeof address) == 0)
            return connection;
        close(connection);
    }
}

static void say(int connection, const void *data, size_t bytes) {
    EXPECT_EQUAL(send(connection, data, bytes, MSG_NOSIGNAL), bytes);
}

static void hear(int connection, void *data, size_t bytes) {
    EXPECT_EQUAL(recv(connection, data, bytes, MSG_WAITALL), bytes);
}

/* Sends rank 1's hello, signed for the challenge that comes or else for `stale`. */
static gwi_proof greet(const char *text, const gwi_challenge *stale, int32_t rank_signed) {
    gwi_secret secret;
    gwi_challenge challenge;
    gwi_hello hello = {.version = PACKAGE_VERSION, .rank = rank_signed, .ranks = 2};
    OK(gwi_secret_derive(text, &secret));
    OK(gwi_challenge_draw(&hello.challenge));
    const int connection = call();
    hear(connection, &challenge, sizeof challenge);
    gwi_hello_sign(&hello, &secret, stale ? stale : &challenge);
    hello.rank = 1;
    say(connection, &hello, sizeof hello);
    gwi_proof answer;
    hear(connection, &answer, sizeof answer);
    return answer;
}

static void call_in_every_wrong_way(const test_rank *self) {
    gwi_challenge earlier;
    hear(call(), &earlier, sizeof earlier);
    const gwi_proof answers[] = {greet("known to another job's ranks", NULL, 1),
                                 greet(self->options.secret, &earlier, 1),
                                 greet(self->options.secret, NULL, 0)};
    EXPECT_BITS(GW_UINT8, answers, (gwi_proof[COUNT(answers)]){0}, sizeof answers);
    close(call());
    for (uint64_t bytes = 1; bytes <= 4096; bytes *= 2) {
        char noise[4096];
        pattern_fill(GW_UINT8, bytes, 0, 0, (int64_t)bytes, noise);
        say(call(), noise, bytes);
    }
    for (int i = 0; i < SILENT_CALLERS; i++)
        (void)call();
}

/* The stranger keeps its connections open, so a rank 0 that waited for any would time out. */
static void meet_despite_stranger(test_rank *self) {
    if (self->rank == 1)
        call_in_every_wrong_way(self);
    rank_join(self);
    OK(gw_context_close(self->context));
}

RANK_TEST(strangers_neither_stop_nor_stall_the_bootstrap, .placements = {"01"}, .unjoined = true) {
    meet_despite_stranger(self);
}

RANK_TEST(strangers_cannot_use_up_rank_0s_descriptors, .placements = {"01"}, .unjoined = true) {
    EXPECT(self->rank != 0 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
    meet_despite_stranger(self);
}

static int answer_call(int listener, const void *challenge) {
    const int connection = accept(listener, NULL, NULL);
    say(connection, challenge, sizeof(gwi_challenge));
    return connection;
}

static void pose_as_rank_0(const char *secret) {
    const struct sockaddr_in address = first_host();
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    EXPECT(bind(listener, (const struct sockaddr *)&address, sizeof address) == 0);
    EXPECT(listen(listener, 1) == 0);
    (void)answer_call(listener, "HTTP/1.1 400 Bad Request\r\nServer: none\r\n\r\n");

    gwi_challenge challenge;
    gwi_hello hellos[2];
    OK(gwi_challenge_draw(&challenge));
    for (int i = 0; i < COUNT(hellos); i++) {
        const int connection = answer_call(listener, &challenge);
        hear(connection, &hellos[i], sizeof *hellos);
        if (i == 0) { /* the rank must call again */
            close(connection);
            continue;
        }
        say(connection, &hellos[i].proof, sizeof hellos[i].proof);
        EXPECT_EQUAL(recv(connection, &(char){0}, 1, 0), 0);
    }
    for (const char *part = secret; strlen(part) >= 6; part++)
        EXPECT(!memmem(hellos, sizeof hellos, part, 6));
    EXPECT(memcmp(&hellos[0].proof, &hellos[1].proof, sizeof(gwi_proof)) != 0);
}

RANK_TEST(a_false_rank_0_learns_nothing_and_is_found_out, .placements = {"01"}, .unjoined = true) {
    if (self->rank == 0) {
        pose_as_rank_0(self->options.secret);
        return;
    }
    FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_ARGUMENT, "192.0.2.1:29400",
          "not rank 0 of a Gradwire job");
    FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_MISMATCH, "GRADWIRE_SECRET");
}
