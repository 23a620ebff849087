#include "transport/rendezvous/address.h"

#include "core/base/settings.h"

#include <string.h>

#define DIGITS    "0123456789"
#define NAME_PART DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

static gw_status refuse(const char *text, const char *reason) {
    return GWI_FAIL(GW_ERROR_ARGUMENT, "the rendezvous (GRADWIRE_RENDEZVOUS) is \"%.300s\", but %s",
                    text, reason);
}

gw_status gwi_address_parse(const char *text, gwi_address *address) {
    const int brackets = text[0] == '[';
    const char *host = text + brackets;
    const size_t length = strspn(host, brackets ? NAME_PART ":%" : NAME_PART);
    const char *separator = brackets ? "]:" : ":";
    if (!length || strncmp(host + length, separator, strlen(separator)) != 0 ||
        strchr(host + length + strlen(separator), ':'))
        return refuse(text, "must be host:port, or [address]:port for IPv6");
    if (length >= sizeof address->host)
        return refuse(text, "a host's name has at most 255 bytes");
    const char *port = host + length + strlen(separator);
    const size_t digits = strspn(port, DIGITS);
    int64_t number;
    if (digits >= sizeof address->port || port[digits] ||
        !gwi_parse_integer(port, 1, UINT16_MAX, &number))
        return refuse(text, "its port must be from 1 to 65535");
    *address = (gwi_address){.text = text};
    memcpy(address->host, host, length);
    memcpy(address->port, port, digits);
    return GW_OK;
}
