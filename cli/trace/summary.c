/* Sums up events, by process and then for the job. Times are in seconds. */
#include "cli/trace/trace.h"

#include <ctype.h>
#include <gradwire.h>
#include <stdlib.h>
#include <string.h>

/* Spans overlap: a step holds collectives, and those hold waits. A moment counts as the first. */
enum { WAITING, COLLECTIVES, MESSAGES, STEPS, KINDS };
static const char *const kinds[KINDS] = {"waiting", "collectives", "messages", "steps"};

/* Larger times are no clock's, and their sums could overflow. */
static const double LARGEST_TIME = 1e18;

typedef struct {
    double start, end;
} interval;

typedef struct {
    interval *items;
    size_t count, room;
} intervals;

typedef struct {
    json_int_t id, rank;
    intervals spans[KINDS];
    json_t *calls, *waited_for; /* totals, by a call's name and by a rank's number */
    json_t *stalls, *error;
    double failed_at;
} process;

typedef struct {
    process *items;
    size_t count, latest;
} processes;

/* ---- Totals ---------------------------------------------------------------------------------- */

/* Takes over `label`, which is the total's member `field`, and its key in `totals`. */
static void add_to(json_t *totals, const char *field, json_t *label, json_int_t count,
                   double seconds) {
    char number[24];
    snprintf(number, sizeof number, "%lld", (long long)json_integer_value(label));
    const char *key = json_is_string(label) ? json_string_value(label) : number;
    json_t *total = json_object_get(totals, key);
    if (!total) {
        total = json_pack("{sO si sf}", field, label, "count", 0, "seconds", 0.0);
        json_object_set_new(totals, key, total);
    }
    json_t *so_far = json_object_get(total, "count");
    json_integer_set(so_far, json_integer_value(so_far) + count);
    json_real_set(json_object_get(total, "seconds"), real_at(total, "seconds") + seconds);
    json_decref(label);
}

typedef struct {
    double key;
    size_t place;
    json_t *item;
} keyed;

static int compare_keys(const void *left, const void *right) {
    const keyed *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->place > b->place) - (a->place < b->place);
}

/* A new array, in the order of `sign` times each item's `field`. */
static json_t *sorted(const json_t *array, const char *field, int sign) {
    const size_t count = json_array_size(array);
    keyed *items = require_memory(calloc(count + 1, sizeof *items));
    for (size_t i = 0; i < count; i++)
        items[i] =
            (keyed){sign * real_at(json_array_get(array, i), field), i, json_array_get(array, i)};
    qsort(items, count, sizeof *items, compare_keys);
    json_t *made = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(made, items[i].item);
    free(items);
    return made;
}

/* Takes over `totals`. */
static json_t *longest_first(json_t *totals) {
    json_t *list = json_array(), *total;
    const char *key;
    json_object_foreach(totals, key, total) {
        json_array_append(list, total);
    }
    json_t *made = sorted(list, "seconds", -1);
    json_decref(list);
    json_decref(totals);
    return made;
}

/* ---- Intervals ------------------------------------------------------------------------------- */

static void add_interval(intervals *self, double start, double end) {
    if (self->count == self->room) {
        self->room = 2 * self->room + 16;
        self->items = require_memory(reallocarray(self->items, self->room, sizeof *self->items));
    }
    self->items[self->count++] = (interval){start, end};
}

static int compare_starts(const void *left, const void *right) {
    const interval *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* Sorts them and joins those that overlap. Returns the time that they cover. */
static double merge(intervals *self) {
    if (!self->count)
        return 0;
    qsort(self->items, self->count, sizeof *self->items, compare_starts);
    interval *last = self->items;
    double covered = 0;
    for (const interval *next = last + 1; next < self->items + self->count; next++) {
        if (next->start > last->end) {
            covered += last->end - last->start;
            *++last = *next;
        } else if (next->end > last->end) {
            last->end = next->end;
        }
    }
    self->count = (size_t)(last - self->items) + 1;
    return covered + (last->end - last->start);
}

static bool covers(const intervals *self, double time) {
    for (size_t i = 0; i < self->count; i++)
        if (self->items[i].start <= time && time <= self->items[i].end)
            return true;
    return false;
}

/* ---- Events ---------------------------------------------------------------------------------- */

static bool is_time(const json_t *value) {
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) < LARGEST_TIME;
}

static bool is_rank(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0 &&
           json_integer_value(value) < GW_MAX_RANKS;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static int kind_of(const char *name) {
    if (starts_with(name, "send on ") || starts_with(name, "receive on "))
        return MESSAGES;
    return strcmp(name, "step") == 0 ? STEPS : COLLECTIVES;
}

/* "all_reduce (sum) of 8 float32" without its size, which may differ in every call. */
static json_t *call_of(const char *name) {
    const char *size = kind_of(name) == COLLECTIVES ? strstr(name, " of ") : NULL;
    while (size && !isdigit((unsigned char)size[strlen(" of ")]))
        size = strstr(size + 1, " of ");
    return json_stringn(name, size ? (size_t)(size - name) : strlen(name));
}

static void take_outcome(process *self, const char *outcome, double time) {
    if (!outcome || strcmp(outcome, "skipped") == 0 || strcmp(outcome, "queued") == 0 ||
        (self->error && self->failed_at <= time))
        return;
    json_decref(self->error);
    self->error = json_string(outcome);
    self->failed_at = time;
}

static const char *take_timed(process *self, const json_t *event, bool is_stall) {
    const json_t *args = json_object_get(event, "args"), *waited = json_object_get(args, "waited");
    json_t *awaited = json_object_get(args, "waited_for");
    if (!is_time(json_object_get(event, "ts")))
        return "has no time, or a wrong one, in \"ts\"";
    if (!is_stall && !is_time(json_object_get(event, "dur")))
        return "has no duration, or a wrong one, in \"dur\"";
    if ((waited || is_stall) && !is_time(waited))
        return "has no seconds in \"waited\"";
    if (awaited && !is_rank(awaited))
        return "has no rank in \"waited_for\"";
    const double time = real_at(event, "ts") / 1e6, wait = json_number_value(waited);
    if (is_stall) {
        json_array_append_new(self->stalls,
                              json_pack("{ss? sf sO? ss? sf}", "call", text_at(args, "call"),
                                        "waited", wait, "waited_for", awaited, "last",
                                        text_at(args, "last"), "at", time));
        return NULL;
    }
    const char *name = text_at(event, "name");
    const double seconds = real_at(event, "dur") / 1e6;
    add_interval(&self->spans[kind_of(name)], time, time + seconds);
    add_to(self->calls, "name", call_of(name), 1, seconds);
    take_outcome(self, text_at(args, "outcome"), time + seconds);
    if (wait > 0) /* ranks meet at the start of a collective */
        add_interval(&self->spans[WAITING], time, time + (wait < seconds ? wait : seconds));
    if (wait > 0 && awaited)
        add_to(self->waited_for, "rank", json_incref(awaited), 1, wait);
    return NULL;
}

static process *find_process(processes *all, json_int_t id) {
    /* A process writes many events at a time. */
    for (size_t i = 0; i < all->count; i++, all->latest = (all->latest + 1) % all->count)
        if (all->items[all->latest].id == id)
            return &all->items[all->latest];
    return NULL;
}

static process *add_process(processes *all, json_int_t id) {
    all->items = require_memory(reallocarray(all->items, all->count + 1, sizeof *all->items));
    all->items[all->count] = (process){
        .id = id, .calls = json_object(), .waited_for = json_object(), .stalls = json_array()};
    return &all->items[all->count++];
}

static const char *take_event(void *all, const json_t *event) {
    const char *phase = text_at(event, "ph"), *name = text_at(event, "name");
    const json_t *id = json_object_get(event, "pid");
    if (!phase || !name || !json_is_integer(id))
        return "lacks \"ph\", \"name\" or \"pid\"";
    process *self = find_process(all, json_integer_value(id));
    /* A process that joins a larger job gives its rank again, and that one counts. */
    if (strcmp(phase, "M") == 0 && strcmp(name, "process_sort_index") == 0) {
        const json_t *rank = json_object_get(json_object_get(event, "args"), "sort_index");
        if (!is_rank(rank))
            return "has no rank in \"sort_index\"";
        (self ? self : add_process(all, json_integer_value(id)))->rank = json_integer_value(rank);
        return NULL;
    }
    const bool is_stall = strcmp(phase, "i") == 0 && strcmp(name, "stall") == 0;
    if (!is_stall && strcmp(phase, "X") != 0)
        return NULL;
    return self ? take_timed(self, event, is_stall) : "is of a process that has given no rank";
}

/* ---- Summaries ------------------------------------------------------------------------------- */

/* A rank that is killed in a wait leaves no span of it, but only the stall. */
static void count_unfinished_waits(process *self) {
    json_t *stall;
    size_t index;
    json_array_foreach(self->stalls, index, stall) {
        const double end = real_at(stall, "at"), waited = real_at(stall, "waited");
        json_t *awaited = json_object_get(stall, "waited_for");
        json_object_del(stall, "at");
        if (covers(&self->spans[WAITING], end - waited / 2))
            continue;
        add_interval(&self->spans[WAITING], end - waited, end);
        const char *call = text_at(stall, "call");
        /* A message that came at last has a span, though with no wait in it. */
        if (call && !covers(&self->spans[MESSAGES], end - waited / 2))
            add_to(self->calls, "name", call_of(call), 1, waited);
        if (is_rank(awaited))
            add_to(self->waited_for, "rank", json_incref(awaited), 1, waited);
    }
}

/* Takes over all that `self` holds. */
static json_t *summarize_process(process *self) {
    count_unfinished_waits(self);
    json_t *seconds = json_object();
    intervals busy = {0};
    double covered = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        const intervals *spans = &self->spans[kind];
        for (size_t i = 0; i < spans->count; i++)
            add_interval(&busy, spans->items[i].start, spans->items[i].end);
        free(spans->items);
        const double before = covered;
        covered = merge(&busy);
        json_object_set_new(seconds, kinds[kind],
                            json_real(covered > before ? covered - before : 0));
    }
    const double total = busy.count ? busy.items[busy.count - 1].end - busy.items[0].start : 0;
    free(busy.items);
    json_object_set_new(seconds, "outside", json_real(total > covered ? total - covered : 0));
    json_object_set_new(seconds, "total", json_real(total));
    return json_pack("{sI so so so so so?}", "rank", self->rank, "seconds", seconds, "waited_for",
                     longest_first(self->waited_for), "calls", longest_first(self->calls), "stalls",
                     self->stalls, "error", self->error);
}

bool summarize_file(const char *path, json_t *ranks) {
    processes all = {0};
    const bool is_read = read_trace(path, take_event, &all);
    for (size_t i = 0; i < all.count; i++)
        json_array_append_new(ranks, summarize_process(&all.items[i]));
    free(all.items);
    return is_read;
}

static json_t *sum_over(const json_t *ranks, const char *list, const char *field) {
    json_t *totals = json_object(), *rank, *each;
    size_t outer, inner;
    json_array_foreach(ranks, outer, rank) {
        json_array_foreach(json_object_get(rank, list), inner, each) {
            add_to(totals, field, json_incref(json_object_get(each, field)),
                   json_integer_value(json_object_get(each, "count")), real_at(each, "seconds"));
        }
    }
    return longest_first(totals);
}

json_t *summarize_job(json_t *ranks) {
    return json_pack("{so so so}", "ranks", sorted(ranks, "rank", 1), "waited_for",
                     sum_over(ranks, "waited_for", "rank"), "calls",
                     sum_over(ranks, "calls", "name"));
}
