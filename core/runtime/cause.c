#include "core/runtime/cause.h"

#include "core/base/settings.h"
#include "core/runtime/last_operation.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The launcher's file has one for each rank. cli/blame.c reads them, and has the same layout. */
typedef struct {
    int32_t status, cause;
    double made_at, expires_at;
} note;

/* A rank that lives this long after a failure has dealt with it. */
static const double STANDS_SECONDS = 60;

static _Atomic double noted_until;

/* The variable may have outlived its launcher, so only a file with the right seals is written. */
static bool is_launchers(int file, int ranks) {
    const int seals = fcntl(file, F_GET_SEALS);
    struct stat about;
    return seals >= 0 && (seals & F_SEAL_GROW) && fstat(file, &about) == 0 &&
           (size_t)about.st_size == (size_t)ranks * sizeof(note);
}

static void write_note(const gwi_link *link, note made) {
    const char *path = gwi_setting("GRADWIRE_CAUSES"), *rank = gwi_setting("RANK");
    int64_t same;
    /* A context may number its ranks otherwise than the launcher does. */
    if (!path || !rank || !gwi_parse_integer(rank, link->rank, link->rank, &same))
        return;
    const int file = open(path, O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return;
    if (is_launchers(file, link->ranks) &&
        pwrite(file, &made, sizeof made, (off_t)sizeof made * link->rank) > 0)
        noted_until = made.expires_at;
    close(file);
}

/* One hop only: the launcher follows the notes from rank to rank. */
static int find_cause(const gw_group *group, gw_status status) {
    int dead = -1, left = -1;
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_member *member = &group->members[rank];
        const gwi_error *notice = member->lane ? member->lane->ops->notice(member->lane) : NULL;
        if (notice && notice->status == status)
            return member->job_rank;
        if (member->gone_at == 0)
            continue;
        int *first = notice ? &left : &dead;
        if (*first < 0 || member->gone_at < group->members[*first].gone_at)
            *first = rank;
    }
    if (status == GW_ERROR_PEER && (dead >= 0 || left >= 0))
        return group->members[dead >= 0 ? dead : left].job_rank;
    const gwi_last_operation own = gwi_last_operation_load(group->context->last_operation);
    if (status == GW_ERROR_TIMEOUT && own.name[0] && own.awaited >= 0)
        return gwi_last_operation_culprit(group->context, (int)own.awaited);
    return group->context->link.rank;
}

void gwi_cause_note(const gw_group *group, gw_status status) {
    if (gwi_now() < noted_until || !gwi_setting("GRADWIRE_CAUSES"))
        return;
    const int cause = find_cause(group, status);
    const double now = gwi_now(); /* after the search, so later than the note of whoever told us */
    write_note(&group->context->link, (note){status, cause, now, now + STANDS_SECONDS});
}

void gwi_cause_withdraw(const gw_context *context) {
    if (noted_until != 0)
        write_note(&context->link, (note){0});
}
