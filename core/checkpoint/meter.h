/* Tells a user at a terminal how far long work is, in at most ten lines. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zeros are one that stays quiet. */
typedef struct {
    const char *doing, *path;
    size_t total, done;
    int tenths; /* that have been shown */
    double due; /* no line comes before this */
} gwi_meter;

/* `doing` is such as "saving". `total` is in bytes. */
gwi_meter gwi_meter_start(const char *doing, const char *path, size_t total);
/* Accepts null. */
void gwi_meter_add(gwi_meter *self, size_t bytes);
