/* Where ranks of several hosts meet: "name:port", "192.0.2.1:port" or "[2001:db8::1]:port". */
#ifndef GWI_ADDRESS_H
#define GWI_ADDRESS_H

#include "core/base/error.h"

typedef struct {
    const char *text; /* as it was given */
    char host[256], port[6];
} gwi_address;

gw_status gwi_address_parse(const char *text, gwi_address *address);

#endif
