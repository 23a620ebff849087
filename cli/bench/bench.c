/* gradwire bench: reads the arguments, finds or starts the ranks, and prints the tables. */
#include "cli/bench/workload.h"
#include "cli/commands.h"
#include "cli/print.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_RANKS = 2, LARGEST_FACTOR = 1024 };
static const char LINKS[] = "links";
static const int64_t largest_size = (int64_t)1 << 40;

typedef struct {
    int64_t ranks; /* 0: the launcher's */
    size_range sizes;
    char **names;
    bool as_json;
} request;

static const workload *const families[] = {collective_workloads, step_workloads, NULL};

#define EACH_WORKLOAD(work)                                                                        \
    for (const workload *const *family = families; *family; family++)                              \
        for (const workload *(work) = *family; (work)->name; (work)++)

static const workload *find_workload(const char *name) {
    EACH_WORKLOAD (work)
        if (strcmp(work->name, name) == 0)
            return work;
    return NULL;
}

static void print_usage(FILE *file) {
    fputs("Usage: gradwire bench [-n RANKS] [-b BYTES] [-e BYTES] [-f FACTOR] [--json] [NAME...]\n"
          "  -n  start so many ranks on this host; default: the launcher's ranks, else 2\n"
          "  -b  the first size, which may end in K, M or G; default 1K\n"
          "  -e  the last size; default 64M\n"
          "  -f  the factor between sizes; default 4\n"
          "  --json  print one JSON object at the end, instead of tables\n"
          "With no name, all of these:\n",
          file);
    EACH_WORKLOAD (work)
        fprintf(file, "  %-18s %s\n", work->name, work->about);
    fprintf(file, "  %-18s %s\n", LINKS, "each pair of hosts, at the last size");
}

static bool parse_option(int option, request *asked) {
    switch (option) {
    case 'n':
        return parse_number("-n", optarg, 1, GW_MAX_RANKS, " ranks", &asked->ranks);
    case 'b':
        return parse_number("-b", optarg, 1, largest_size, "", &asked->sizes.first_bytes);
    case 'e':
        return parse_number("-e", optarg, 1, largest_size, "", &asked->sizes.last_bytes);
    case 'f':
        return parse_number("-f", optarg, 2, LARGEST_FACTOR, "", &asked->sizes.factor);
    case JSON:
        asked->as_json = true;
        return true;
    case 'h':
        print_usage(stdout);
        exit(0);
    default:
        print_usage(stderr);
        return false;
    }
}

static bool parse(int argc, char **argv, request *asked) {
    static const struct option names[] = {HELP_OPTION, JSON_OPTION, {0}};
    for (int option; (option = next_option(argc, argv, ":hn:b:e:f:", names)) != -1;)
        if (!parse_option(option, asked))
            return false;
    size_range *sizes = &asked->sizes;
    if (!sizes->last_bytes)
        sizes->last_bytes = sizes->first_bytes > 64 << 20 ? sizes->first_bytes : 64 << 20;
    if (!sizes->first_bytes)
        sizes->first_bytes = sizes->last_bytes < 1 << 10 ? sizes->last_bytes : 1 << 10;
    if (sizes->first_bytes > sizes->last_bytes) {
        fputs("gradwire: the first size, -b, is larger than the last, -e\n", stderr);
        return false;
    }
    asked->names = argv + optind;
    for (char **name = asked->names; *name; name++)
        if (!find_workload(*name) && strcmp(*name, LINKS) != 0) {
            fprintf(stderr, "gradwire: there is no benchmark '%s'\n", *name);
            print_usage(stderr);
            return false;
        }
    return true;
}

/* Becomes gradwire run, with this command as its program. */
static int launch(int argc, char **argv, int64_t ranks, bool as_json) {
    char self[PATH_MAX] = {0}, count[24];
    snprintf(count, sizeof count, "%lld", (long long)ranks);
    char *start[] = {self, "run", "-n", count, as_json ? "--no-labels" : "--", self};
    char **command = calloc((size_t)argc + 1 + sizeof start / sizeof *start, sizeof *command);
    if (command && readlink("/proc/self/exe", self, sizeof self - 1) > 0) {
        memcpy(command, start, sizeof start);
        memcpy(command + sizeof start / sizeof *start, argv, (size_t)argc * sizeof *argv);
        execv(self, command);
    }
    perror("gradwire: cannot start the ranks");
    free(command);
    return 1;
}

static gw_status print_tables(gw_context *context, const gw_context_info *job, const request *asked,
                              results *found) {
    gw_group *world;
    TRY(gw_context_world(context, &world));
    if (job->rank == 0 && !asked->as_json)
        printf("# ranks %d, hosts %d, transport %s, kernels %s, threads a rank %d\n", job->ranks,
               job->hosts, job->transport, job->isa, job->threads);
    for (char **name = asked->names; *name; name++)
        TRY(find_workload(*name)
                ? print_table(context, world, find_workload(*name), asked->sizes, found)
                : print_link_table(job, world, asked->sizes.last_bytes, found));
    if (!*asked->names && job->hosts > 1)
        TRY(print_link_table(job, world, asked->sizes.last_bytes, found));
    if (!*asked->names)
        EACH_WORKLOAD (work)
            TRY(print_table(context, world, work, asked->sizes, found));
    gw_release(world);
    return gw_context_close(context);
}

static int print_results(const gw_context_info *job, const results *found) {
    return finish_printing(
        !found->is_incomplete &&
        print_json(json_pack("{si si ss ss si sO sO}", "ranks", job->ranks, "hosts", job->hosts,
                             "transport", job->transport, "isa", job->isa, "threads", job->threads,
                             "results", found->rows, "links", found->links)));
}

int command_bench(int argc, char **argv) {
    request asked = {.sizes.factor = 4};
    if (!parse(argc, argv, &asked))
        return EXIT_USAGE;
    gw_context *context;
    gw_context_info job = {.size = sizeof job};
    if (gw_context_create(NULL, &context) != GW_OK || gw_context_describe(context, &job) != GW_OK)
        return report_failure();
    if (job.ranks == 1 && asked.ranks != 1) {
        gw_release(context);
        return launch(argc, argv, asked.ranks ? asked.ranks : DEFAULT_RANKS, asked.as_json);
    }
    if (asked.ranks && asked.ranks != job.ranks) {
        fprintf(stderr, "gradwire: -n is %lld, but the launcher started %d ranks\n",
                (long long)asked.ranks, job.ranks);
        gw_release(context);
        return EXIT_USAGE;
    }
    results found = {0};
    if (asked.as_json) {
        found.rows = json_array();
        found.links = json_array();
    }
    int status = print_tables(context, &job, &asked, &found) == GW_OK ? 0 : report_failure();
    if (status == 0 && asked.as_json && job.rank == 0)
        status = print_results(&job, &found);
    json_decref(found.rows);
    json_decref(found.links);
    if (status != 0)
        return status;
    gw_release(context);
    if (found.wrong && job.rank == 0)
        fprintf(stderr, "gradwire: %lld elements were wrong\n", (long long)found.wrong);
    return found.wrong != 0;
}
