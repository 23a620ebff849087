#include "corpus.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FNV_BASIS UINT64_C(14695981039346656037)
#define FNV_PRIME UINT64_C(1099511628211)
#define LABEL     "__label__"

static bool fail(corpus *self, long line, const char *cause) {
    if (line > 0)
        snprintf(self->error, sizeof self->error, "line %ld: %s", line, cause);
    else
        snprintf(self->error, sizeof self->error, "%s", cause);
    return false;
}

/* The length of the separator at `at`, or 0 if a word goes on there. */
static int separator(const unsigned char *at) {
    if (at[0] == 0xC2 && at[1] >= 0xA0 && at[1] <= 0xBF)
        return 2;
    if (at[0] == 0xE2 && (at[1] == 0x80 || at[1] == 0x81) && at[2])
        return 3;
    if (at[0] == 0xE3 && at[1] == 0x80 && at[2] >= 0x80 && at[2] <= 0x82)
        return 3;
    bool letter = (*at | 0x20) >= 'a' && (*at | 0x20) <= 'z';
    return !(letter || (*at >= '0' && *at <= '9') || *at >= 0x80);
}

/* The length of the space at `at`, or 0. Text pasted from the web often has no-break ones. */
static size_t space(const char *at) {
    const unsigned char *bytes = (const unsigned char *)at;
    if (bytes[0] == 0xE2 && bytes[1] == 0x80)
        return (bytes[2] >= 0x80 && bytes[2] <= 0x8B) || bytes[2] == 0xAF ? 3 : 0;
    if (strncmp(at, "\xE3\x80\x80", 3) == 0)
        return 3;
    return strncmp(at, "\xC2\xA0", 2) == 0 ? 2 : *at == ' ' || *at == '\t';
}

static char *skip_spaces(char *at) {
    while (space(at))
        at += space(at);
    return at;
}

/* Enough to tell UTF-8 from Latin-1 and its kin, whose quotes and dashes would pass for letters. */
static bool is_utf8(const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        unsigned lead = *at++;
        if (lead >= 0x80 && (lead < 0xC2 || lead > 0xF4))
            return false;
        for (int more = (lead >= 0xC2) + (lead >= 0xE0) + (lead >= 0xF0); more > 0; more--)
            if ((*at++ & 0xC0) != 0x80)
                return false;
    }
    return true;
}

static int32_t bucket(uint64_t hash) {
    return (int32_t)((hash ^ hash >> 32) % BUCKETS);
}

static int64_t hash_text(const char *text, int32_t *features) {
    int64_t count = 0;
    uint64_t previous = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        if (separator(at)) {
            at += separator(at);
            continue;
        }
        uint64_t word = FNV_BASIS, pair = (previous ^ ' ') * FNV_PRIME;
        for (; !separator(at); at++) {
            unsigned byte = *at >= 'A' && *at <= 'Z' ? *at | 0x20U : *at;
            word = (word ^ byte) * FNV_PRIME;
            pair = (pair ^ byte) * FNV_PRIME;
        }
        features[count++] = bucket(word);
        if (count > 1)
            features[count++] = bucket(pair);
        previous = word;
    }
    return count;
}

static bool parse(char *text, corpus *self) {
    /* A word and its separator take two bytes or more, and give two features at most. */
    size_t bytes = strlen(text);
    self->features = calloc(bytes + 1, sizeof *self->features);
    self->examples = calloc(bytes / strlen(LABEL) + 1, sizeof *self->examples);
    if (!self->features || !self->examples)
        return fail(self, 0, "out of memory");

    const char *names[MAX_CLASSES];
    int classes = 0;
    int32_t *features = self->features;
    for (long number = 1; *text; number++) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        if (strncmp(line, "\xEF\xBB\xBF", 3) == 0)
            line += 3;
        if (!is_utf8(line))
            return fail(self, number, "not UTF-8 text: save the file as UTF-8");
        line = skip_spaces(line);
        if (!*line)
            continue;
        char *label_end = line;
        while (*label_end && !space(label_end))
            label_end++;
        const char *words = skip_spaces(label_end);
        *label_end = '\0';
        if (strncmp(line, LABEL, strlen(LABEL)) != 0 || !line[strlen(LABEL)])
            return fail(self, number, "no label: a line must start with " LABEL "name");
        if (strstr(words, LABEL))
            return fail(self, number, "a second label: an example has one, on a line of its own");

        int label = 0;
        while (label < classes && strcmp(names[label], line) != 0)
            label++;
        if (label == MAX_CLASSES)
            return fail(self, number, "more than 4096 different labels");
        if (label == classes)
            names[classes++] = line;
        int64_t length = hash_text(words, features);
        self->examples[self->count++] = (example){features, length, label};
        features += length;
        if (length > self->longest)
            self->longest = length;
    }
    self->classes = classes;
    return true;
}

bool corpus_read(FILE *file, corpus *self) {
    *self = (corpus){0};
    char *text = NULL;
    size_t capacity = 0;
    ssize_t bytes = getdelim(&text, &capacity, '\0', file); /* all of a text file */
    bool done;
    if (ferror(file) || (bytes < 0 && !feof(file)))
        done = fail(self, 0, strerror(errno));
    else if (bytes > 0 && text[bytes - 1] == '\0')
        done = fail(self, 0, "not UTF-8 text: it has a zero byte, as UTF-16 does");
    else
        done = bytes < 0 || parse(text, self);
    free(text);
    return done;
}

void corpus_free(corpus *self) {
    free(self->examples);
    free(self->features);
}
