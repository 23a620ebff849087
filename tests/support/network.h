/*
 * Hosts made of network namespaces, joined by a bridge in one more. None of them can reach this
 * machine's own network, and they vanish with their last process.
 *
 * Host n is named "hostN" and has eth0, with 192.0.2.(n + 1) and 2001:db8::(n + 1).
 */
#pragma once

#include "tests/support/slow_switch.h"

#include <stdint.h>

/* These return false, with errno set, on failure. */

/* Moves this process, which must have one thread, to the bridge's namespace for good. */
bool network_create(int hosts);
/* The same, but with a slow switch, unless `link` is perfect. Such hosts cannot be cut off. */
bool network_create_with(int hosts, network_link link);
void network_release(void);

/* Moves a child of that process to a host. */
bool network_enter(int host);

/* Gives ip(8) a list of commands for this process's host. */
__attribute__((format(printf, 1, 2))) bool network_configure(const char *format, ...);
/* Gives this process's host one more interface, with no address, on the network that joins them. */
bool network_add_interface(int host, const char *name);
/* For this process alone, once it has entered a host. */
bool network_replace_file(const char *path, const char *text);

/* For any of those processes: drops a host's packets in silence, or carries them again. */
bool network_cut(int host);
bool network_mend(int host);

/* What this process's host has sent through eth0, or -1. */
int64_t network_bytes_sent(void);

/* Unshares a CLONE_NEW* `kind`. Without the privilege, becomes root of a user namespace first. */
bool namespace_enter(int kind);
