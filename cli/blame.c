#include "cli/blame.h"

#include "cli/commands.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* As core/runtime/cause.c writes it. All zeros is no note. */
typedef struct {
    int32_t status, cause;
    double made_at, expires_at;
} note;

static int notes = -1, note_count;

/* A path, because a shell script or a subprocess between us and the library may close files. */
void blame_prepare(int ranks) {
    notes = memfd_create("gradwire-causes", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    note_count = ranks;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), notes);
    if (notes < 0 || ftruncate(notes, (off_t)sizeof(note) * ranks) != 0 ||
        fcntl(notes, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK) != 0 ||
        setenv("GRADWIRE_CAUSES", path, 1) != 0)
        unsetenv("GRADWIRE_CAUSES");
}

/* Whether `rank` had a note that stood at `time`. */
static bool read_note(int rank, double time, note *found) {
    return pread(notes, found, sizeof *found, (off_t)sizeof *found * rank) == sizeof *found &&
           found->made_at < time && time < found->expires_at && found->cause >= 0 &&
           found->cause < note_count;
}

/* Each step goes back in time: what a rank noted after it was named is an effect, not a cause. */
blame blame_find(int rank) {
    blame found = {rank, GW_OK, rank};
    note last, next;
    for (bool has_note = read_note(rank, now(), &last); has_note; last = next) {
        has_note = read_note(last.cause, last.made_at, &next);
        /* Only a rank that is gone or stuck causes a failure without noting it first. */
        const bool is_silent = last.status == GW_ERROR_PEER || last.status == GW_ERROR_TIMEOUT;
        found = (blame){has_note || is_silent ? last.cause : found.rank, last.status, found.rank};
        if (!has_note)
            break;
    }
    return found;
}
