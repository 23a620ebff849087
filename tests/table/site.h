/* Where a scenario's tables lie, so that the same code runs on the host and on a GPU. */
#pragma once

#include "tests/support/suite.h"
#include "tests/support/tensors.h"

typedef struct table_site {
    test_rank *self;
    gw_group *group;
    gw_device device;
    int card;
    gw_stream stream;  /* that the library is given */
    gw_stream reading; /* in which results are fetched */
    /* Takes over a dense host tensor, and gives one on the card. Null for the host. */
    gw_tensor *(*place)(const struct table_site *site, gw_tensor *tensor);
} table_site;

table_site site_on_host(test_rank *self);

/* A row-major tensor on the host that holds `values`, or with null is all `UNWRITTEN`. */
enum { UNWRITTEN = 77 };
gw_tensor *tensor_of(gw_dtype dtype, int dimensions, const int64_t *shape, const double *values);

gw_tensor *site_take(const table_site *site, gw_tensor *tensor);
/* All elements of a row-major tensor, wherever it is, for free(). */
double *site_read(const table_site *site, gw_tensor *tensor);
/* Waits for the site's stream. */
void site_wait(const table_site *site);
gw_counters site_counters(const table_site *site);
