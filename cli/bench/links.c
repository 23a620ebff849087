/* The link between each two hosts, as their first ranks find it. A host takes one link at a time.
 */
#include "cli/bench/workload.h"
#include "cli/commands.h"
#include "cli/print.h"

#include <stdio.h>
#include <unistd.h>

enum { NAME_BYTES = 64, PINGS = 10, RUNS = 4 };

/* From one host to another. */
typedef struct {
    double round_trip, bandwidth;
} figures;

typedef struct {
    gw_group *leaders;
    int32_t host, hosts;
    gw_tensor *data, *names, *found; /* `found` has the figures of each host to each */
} survey;

/* A barrier takes half a round trip. Each figure is the best of several runs. */
static gw_status time_pair(const survey *self, gw_group *pair, int other) {
    figures *own = (figures *)describe(self->found).data + (size_t)self->host * self->hosts + other;
    TRY(gw_barrier(pair, NULL));
    for (int run = 0; run < RUNS; run++) {
        const double start = now();
        for (int i = 0; i < 2 * PINGS; i++)
            TRY(gw_barrier(pair, NULL));
        const double seconds = (now() - start) / PINGS;
        own->round_trip = run && own->round_trip < seconds ? own->round_trip : seconds;
    }
    for (int run = 0; run < 2 * RUNS; run++) {
        const int root = run / RUNS;
        const double start = now();
        TRY(gw_broadcast(pair, self->data, root, GW_STREAM_NONE, NULL));
        TRY(gw_barrier(pair, NULL));
        const double bandwidth = (double)describe(self->data).elements / (now() - start);
        if (root == (self->host > other) && bandwidth > own->bandwidth)
            own->bandwidth = bandwidth;
    }
    return gw_group_close(pair);
}

/* In round r, the hosts whose numbers add up to r are pairs. */
static gw_status time_round(const survey *self, int round) {
    const int other = (round + self->hosts - self->host) % self->hosts;
    gw_group *pair = NULL;
    TRY(gw_group_split(self->leaders,
                       other == self->host  ? -1
                       : other < self->host ? other
                                            : self->host,
                       0, &pair));
    const gw_status status = pair ? time_pair(self, pair, other) : GW_OK;
    gw_release(pair);
    return status;
}

static void print_links(const survey *self) {
    const figures *found = describe(self->found).data;
    const char(*names)[NAME_BYTES] = describe(self->names).data;
    const size_t hosts = (size_t)self->hosts;
    double best = 0;
    for (size_t at = 0; at < hosts * hosts; at++)
        best = found[at].bandwidth > best ? found[at].bandwidth : best;
    printf("\n# links: %lld bytes from one host to another\n# %-22s %-24s %15s %9s %8s\n",
           (long long)describe(self->data).elements, "from", "to", "round trip (us)", "GB/s",
           "of best");
    for (size_t at = 0; at < hosts * hosts; at++)
        if (at / hosts != at % hosts)
            printf("%-24s %-24s %15.1f %9.3f %7.0f%%%s\n", names[at / hosts], names[at % hosts],
                   1e6 * found[at].round_trip, 1e-9 * found[at].bandwidth,
                   100 * found[at].bandwidth / best,
                   found[at].bandwidth < best / 2 ? "  slow" : "");
}

static void list_links(const survey *self, results *listed) {
    const figures *found = describe(self->found).data;
    const char(*names)[NAME_BYTES] = describe(self->names).data;
    const size_t hosts = (size_t)self->hosts;
    for (size_t at = 0; at < hosts * hosts; at++)
        if (at / hosts != at % hosts)
            listed->is_incomplete |=
                json_array_append_new(
                    listed->links,
                    json_pack("{so so sI sf sf}", "from", text_as_json(names[at / hosts]), "to",
                              text_as_json(names[at % hosts]), "bytes",
                              (json_int_t)describe(self->data).elements, "round_trip_seconds",
                              found[at].round_trip, "bytes_per_second", found[at].bandwidth)) != 0;
}

static gw_status prepare(survey *self, int64_t bytes) {
    TRY(gw_group_rank(self->leaders, &self->host));
    TRY(gw_tensor_create(GW_UINT8, 1, &bytes, &self->data));
    TRY(gw_tensor_create(GW_UINT8, 2, (int64_t[]){self->hosts, NAME_BYTES}, &self->names));
    (void)gethostname((char *)describe(self->names).data + (size_t)self->host * NAME_BYTES,
                      NAME_BYTES - 1);
    TRY(gw_all_reduce(self->leaders, self->names, GW_MAX, GW_STREAM_NONE, NULL));
    return gw_tensor_create(GW_FLOAT64, 3, (int64_t[]){self->hosts, self->hosts, 2}, &self->found);
}

static gw_status run(survey *self, gw_group *world, int64_t bytes, results *found) {
    if (self->leaders)
        TRY(prepare(self, bytes));
    for (int round = 0; round < self->hosts; round++) {
        if (self->leaders)
            TRY(time_round(self, round));
        TRY(gw_barrier(world, NULL)); /* so that no rank waits longer than a round */
    }
    if (!self->leaders)
        return GW_OK;
    TRY(gw_all_reduce(self->leaders, self->found, GW_SUM, GW_STREAM_NONE, NULL));
    if (found->links)
        list_links(self, found);
    else if (self->host == 0)
        print_links(self);
    return gw_group_close(self->leaders);
}

gw_status print_link_table(const gw_context_info *job, gw_group *world, int64_t bytes,
                           results *found) {
    if (job->hosts == 1) {
        if (job->rank == 0 && !found->links)
            puts("\n# links: none, since all ranks are on one host");
        return GW_OK;
    }
    survey self = {.hosts = job->hosts};
    TRY(gw_group_split(world, job->local_rank ? -1 : 0, 0, &self.leaders));
    const gw_status status = run(&self, world, bytes, found);
    void *const handles[] = {self.data, self.names, self.found, self.leaders};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
        gw_release(handles[i]);
    return status;
}
