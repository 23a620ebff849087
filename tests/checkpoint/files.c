#include "tests/checkpoint/files.h"

#include "tests/support/tensors.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

test_path folder_create(test_rank *self) {
    test_path mine = {""}, all[MOST_RANKS];
    if (!self || self->rank == 0) {
        /* Hundreds of saves would spend their time waiting for a disk. */
        const char *base = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : getenv("TMPDIR");
        snprintf(mine.text, sizeof mine.text, "%s/gradwire \"tést\" XXXXXX", base ? base : "/tmp");
        EXPECT(mkdtemp(mine.text));
    }
    for (size_t at = 0; self && at < sizeof mine; at += 64) {
        rank_exchange(self, mine.text + at, 64, all);
        memcpy(mine.text + at, all, 64);
    }
    return mine;
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void folder_remove(test_rank *self, const test_path *folder) {
    if (self)
        rank_meet(self);
    if (!self || self->rank == 0)
        EXPECT(nftw(folder->text, remove_one, 4, FTW_DEPTH | FTW_PHYS) == 0);
}

test_path path_in(const test_path *folder, const char *name) {
    test_path path;
    EXPECT(snprintf(path.text, sizeof path.text, "%s/%s", folder->text, name) <
           (int)sizeof path.text);
    return path;
}

int folder_find(const test_path *folder, const char *pattern, test_path *first) {
    glob_t found = {0};
    const int count =
        glob(path_in(folder, pattern).text, 0, NULL, &found) ? 0 : (int)found.gl_pathc;
    if (count && first)
        snprintf(first->text, sizeof first->text, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static size_t size_of_file(const char *path) {
    struct stat facts;
    EXPECT(stat(path, &facts) == 0);
    return (size_t)facts.st_size;
}

size_t folder_bytes(const test_path *folder, const char *pattern) {
    glob_t found;
    size_t bytes = 0;
    EXPECT(glob(path_in(folder, pattern).text, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        bytes += size_of_file(found.gl_pathv[i]);
    globfree(&found);
    return bytes;
}

char *file_read(const test_path *file, size_t *size) {
    *size = size_of_file(file->text);
    char *data = test_allocate((int64_t)*size + 1, 1);
    FILE *stream = fopen(file->text, "rb");
    EXPECT(stream && fread(data, 1, *size, stream) == *size && fclose(stream) == 0);
    data[*size] = 0;
    return data;
}

void file_write(const test_path *file, const void *data, size_t size) {
    /* Some file systems sync a file that is truncated and rewritten. */
    remove(file->text);
    FILE *stream = fopen(file->text, "wb");
    EXPECT(stream && fwrite(data, 1, size, stream) == size && fclose(stream) == 0);
}

void stderr_to(const test_path *file) {
    const int descriptor = open(file->text, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY, 0600);
    EXPECT(descriptor >= 0 && dup2(descriptor, STDERR_FILENO) >= 0 && close(descriptor) == 0);
}

void manifest_seal(char *text, size_t size) {
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, (uint64_t)XXH3_64bits(text + 29, size - 29));
    memcpy(text + 13, digits, 16);
}

void manifest_forge(const test_path *folder, const char *text, const char *old, const char *fresh) {
    const char *at = strstr(text, old);
    EXPECT_THAT(at, "the manifest lacks %s", old);
    char *forged;
    const int size = asprintf(&forged, "%.*s%s%s", (int)(at - text), text, fresh, at + strlen(old));
    EXPECT(size > 29);
    manifest_seal(forged, (size_t)size);
    const test_path manifest = path_in(folder, MANIFEST);
    file_write(&manifest, forged, (size_t)size);
    free(forged);
}

size_t peak_bytes(void) {
    struct rusage usage;
    EXPECT(getrusage(RUSAGE_SELF, &usage) == 0);
    return (size_t)usage.ru_maxrss * 1024;
}

gw_group *first_ranks(test_rank *self, int ranks) {
    gw_group *group;
    OK(gw_group_split(self->world, self->rank < ranks ? 0 : -1, 0, &group));
    return group;
}
