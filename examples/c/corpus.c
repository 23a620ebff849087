#include "corpus.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define FNV_BASIS UINT64_C(14695981039346656037)
#define FNV_PRIME UINT64_C(1099511628211)
#define LABEL     "__label__"
/* Text pasted from the web often has no-break spaces. */
#define SPACES                                                                                     \
    L" \t\u00A0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u200B\u202F"     \
    L"\u3000"

static bool fail(corpus *self, long line, const char *cause) {
    if (line > 0)
        snprintf(self->error, sizeof self->error, "line %ld: %s", line, cause);
    else
        snprintf(self->error, sizeof self->error, "%s", cause);
    return false;
}

/* Lower-cases A to Z, and turns what separates words into a space. */
static wchar_t normalise(wchar_t c) {
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    if (c < 0x80)
        return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ? c : ' ';
    bool punctuation =
        (c >= 0xA0 && c <= 0xBF) || (c >= 0x2000 && c <= 0x207F) || (c >= 0x3000 && c <= 0x3002);
    return punctuation ? ' ' : c;
}

/* Rewrites a line as its label and its words, with spaces between. Returns null, or what is wrong.
 */
static const char *normalise_line(char *line, wchar_t *wide) {
    size_t room = strlen(line) + 1;
    if (mbstowcs(wide, line, room) == (size_t)-1)
        return "not UTF-8 text: save the file as UTF-8";
    wide += *wide == 0xFEFF; /* a byte order mark */
    wide += wcsspn(wide, SPACES);
    size_t label = wcscspn(wide, SPACES);
    if (*wide && (label <= strlen(LABEL) || wcsncmp(wide, L"" LABEL, strlen(LABEL)) != 0))
        return "no label: a line must start with " LABEL "name";
    if (wcsstr(wide + label, L"" LABEL))
        return "a second label: an example has one, on a line of its own";
    for (wchar_t *at = wide + label; *at; at++)
        *at = normalise(*at);
    wcstombs(line, wide, room);
    return NULL;
}

static int32_t bucket(uint64_t hash) {
    return (int32_t)((hash ^ hash >> 32) % BUCKETS);
}

/* `rest` is the state of strtok_r(). */
static int64_t hash_words(char **rest, int32_t *features) {
    int64_t count = 0;
    uint64_t previous = 0;
    for (const char *at; (at = strtok_r(NULL, " ", rest));) {
        uint64_t word = FNV_BASIS, pair = (previous ^ ' ') * FNV_PRIME;
        for (; *at; at++) {
            word = (word ^ (unsigned char)*at) * FNV_PRIME;
            pair = (pair ^ (unsigned char)*at) * FNV_PRIME;
        }
        features[count++] = bucket(word);
        if (count > 1)
            features[count++] = bucket(pair);
        previous = word;
    }
    return count;
}

static bool parse(char *text, wchar_t *wide, corpus *self) {
    /* A word and its separator take two bytes or more, and give two features at most. */
    size_t bytes = strlen(text);
    self->features = calloc(bytes + 1, sizeof *self->features);
    self->examples = calloc(bytes / strlen(LABEL) + 1, sizeof *self->examples);
    if (!wide || !self->features || !self->examples)
        return fail(self, 0, "out of memory");

    const char *names[MAX_CLASSES];
    int classes = 0;
    int32_t *features = self->features;
    for (long number = 1; *text; number++) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        const char *mistake = normalise_line(line, wide);
        if (mistake)
            return fail(self, number, mistake);
        char *words;
        if (!strtok_r(line, " ", &words))
            continue;

        int label = 0;
        while (label < classes && strcmp(names[label], line) != 0)
            label++;
        if (label == MAX_CLASSES)
            return fail(self, number, "more than 4096 different labels");
        if (label == classes)
            names[classes++] = line;
        int64_t length = hash_words(&words, features);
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
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    if (!utf8)
        return fail(self, 0, "cannot load the locale C.UTF-8");
    locale_t callers = uselocale(utf8);
    char *text = NULL;
    size_t capacity = 0;
    ssize_t bytes = getdelim(&text, &capacity, '\0', file); /* all of a text file */
    wchar_t *wide = calloc(capacity + 1, sizeof *wide);     /* only the longest line's is touched */
    bool done;
    if (ferror(file) || (bytes < 0 && !feof(file)))
        done = fail(self, 0, strerror(errno));
    else if (bytes > 0 && text[bytes - 1] == '\0')
        done = fail(self, 0, "not UTF-8 text: it has a zero byte, as UTF-16 does");
    else
        done = bytes < 0 || parse(text, wide, self);
    uselocale(callers);
    freelocale(utf8);
    free(wide);
    free(text);
    return done;
}

void corpus_free(corpus *self) {
    free(self->examples);
    free(self->features);
}
