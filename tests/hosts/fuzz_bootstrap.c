/* A libFuzzer target for what the bootstrap reads: the address, and the bytes of any caller. */
#include "transport/rendezvous/listener.h"
#include "transport/rendezvous/tcp.h"

#include "core/base/eventcount.h"
#include "core/base/memory.h"
#include "transport/rendezvous/socket.h"

#include <stdio.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/* What is accepted must say all that the text said. */
static void parse_address(const uint8_t *data, size_t bytes) {
    char *text = strndup((const char *)data, bytes), again[300];
    gwi_tcp_address address;
    if (gwi_tcp_parse_address(text, &address) == GW_OK) {
        (void)snprintf(again, sizeof again, text[0] == '[' ? "[%s]:%s" : "%s:%s", address.host,
                       address.port);
        const long port = strtol(address.port, NULL, 10);
        MUST(strcmp(again, text) == 0 && address.host[0] && port >= 1 && port <= 65535);
    }
    free(text);
}

/* Sends the bytes in two parts, and returns whether they got in. */
static bool try_to_join(const gwi_secret *secret, const uint8_t *data, size_t bytes) {
    const uint64_t name = (uint64_t)getpid();
    int socket, caller, admitted = -1;
    gwi_listener listener;
    gwi_hello hello;
    MUST(gwi_socket_open(name, GWI_SOCKET_LISTEN, &socket) == GW_OK && socket >= 0);
    MUST(gwi_listener_open(&listener, &(gwi_sockets){1, {socket}}, secret, 2) == GW_OK);
    MUST(gwi_socket_open(name, GWI_SOCKET_CONNECT, &caller) == GW_OK && caller >= 0);
    const size_t first = bytes ? data[bytes - 1] % bytes : 0, cuts[] = {0, 0, first, bytes};
    for (int part = 0; part < 3 && admitted < 0; part++) {
        (void)gwi_socket_write(caller, data + cuts[part], cuts[part + 1] - cuts[part], 0);
        (void)gwi_listener_admit(&listener, 0, &hello, &admitted);
    }
    const bool got_in = admitted >= 0;
    if (got_in) {
        MUST(bytes >= sizeof hello && memcmp(&hello, data, sizeof hello) == 0);
        MUST(hello.rank >= 0 && hello.rank < hello.ranks);
        (void)gwi_version_check(PACKAGE_VERSION, hello.rank, hello.version);
    }
    gwi_socket_close(&admitted);
    gwi_socket_close(&caller);
    gwi_listener_close(&listener);
    return got_in;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    static gwi_secret none, secret;
    MUST(secret.is_set || gwi_secret_derive("that the fuzzer does not know", &secret) == GW_OK);
    parse_address(data, bytes);
    if (try_to_join(&none, data, bytes))
        MUST(!try_to_join(&secret, data, bytes));
    return 0;
}
