/* The summary as text. It is made from the JSON, so the two cannot disagree. */
#include "cli/trace/trace.h"

#include <stdint.h>

enum { MOST_ROWS = 10 };

static void print_times(const json_t *ranks) {
    static const char *const columns[] = {"total",       "outside",  "waiting",
                                          "collectives", "messages", "steps"};
    enum { COLUMNS = sizeof columns / sizeof *columns };
    printf(
        "Seconds from each rank's first call to its last. \"outside\" is the program's own.\nrank");
    for (int column = 0; column < COLUMNS; column++)
        printf(" %11s", columns[column]);
    puts("  waited most for");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i),
                     *most = json_array_get(json_object_get(rank, "waited_for"), 0);
        printf("%4.0f", real_at(rank, "rank"));
        for (int column = 0; column < COLUMNS; column++)
            printf(" %11.3f", real_at(json_object_get(rank, "seconds"), columns[column]));
        if (most)
            printf("  rank %.0f", real_at(most, "rank"));
        puts("");
    }
}

static void print_totals(const json_t *totals, const char *title) {
    const size_t count = json_array_size(totals);
    printf("\n%s\n%11s %9s\n", title, "seconds", "times");
    for (size_t i = 0; i < count && i < MOST_ROWS; i++) {
        const json_t *total = json_array_get(totals, i);
        printf("%11.3f %9.0f  ", real_at(total, "seconds"), real_at(total, "count"));
        if (text_at(total, "name"))
            print_text(stdout, text_at(total, "name"), SIZE_MAX);
        else
            printf("rank %.0f", real_at(total, "rank"));
        puts("");
    }
    if (count > MOST_ROWS)
        printf("and %zu more, which --json lists\n", count - MOST_ROWS);
}

static void print_clause(const char *lead, const char *text) {
    if (!text || !*text)
        return;
    fputs(lead, stdout);
    print_text(stdout, text, SIZE_MAX);
}

static void print_trouble(const json_t *ranks) {
    const char *gap = "\n";
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i), *stalls = json_object_get(rank, "stalls");
        for (size_t j = 0; j < json_array_size(stalls); j++, gap = "") {
            const json_t *stall = json_array_get(stalls, j);
            printf("%sstall: rank %.0f had waited %.0f s", gap, real_at(rank, "rank"),
                   real_at(stall, "waited"));
            print_clause(" in ", text_at(stall, "call"));
            if (json_is_integer(json_object_get(stall, "waited_for")))
                printf(" for rank %.0f", real_at(stall, "waited_for"));
            print_clause(", which last began ", text_at(stall, "last"));
            puts("");
        }
        if (text_at(rank, "error")) {
            printf("%serror on rank %.0f", gap, real_at(rank, "rank"));
            print_clause(": ", text_at(rank, "error"));
            puts("");
            gap = "";
        }
    }
}

void print_summary(const json_t *job) {
    const json_t *awaited = json_object_get(job, "waited_for"),
                 *calls = json_object_get(job, "calls");
    print_times(json_object_get(job, "ranks"));
    if (json_array_size(awaited))
        print_totals(awaited, "Who was waited for, summed over the ranks that waited");
    else
        puts("\nThe trace shows no rank waiting for another.");
    if (json_array_size(calls))
        print_totals(calls, "Calls, with their waits, summed over all ranks");
    print_trouble(json_object_get(job, "ranks"));
}
