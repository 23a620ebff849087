/*
 * Reads lines of the form "__label__name some text" from a UTF-8 file, as hashed features.
 *
 * A word is a run of ASCII letters, digits and non-ASCII characters, less the spaces and
 * punctuation in U+00A0..U+00BF, U+2000..U+207F and U+3000..U+3002. Only A to Z are lower-cased,
 * and accents are not normalised: a letter with a combining accent differs from the composed one.
 *
 * A word's hash is the 64-bit FNV-1a of its bytes, and a pair's is that of the two words with one
 * space between. A feature is (hash ^ hash >> 32) % BUCKETS. Each word is followed by the pair that
 * it ends. Labels are numbered in order of first appearance. Blank lines are not examples.
 */
#ifndef CORPUS_H
#define CORPUS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { BUCKETS = 1 << 20, MAX_CLASSES = 4096 };

typedef struct example {
    const int32_t *features;
    int64_t length;
    int label;
} example;

typedef struct corpus {
    example *examples;
    int64_t count;
    int64_t longest; /* the most features in one example */
    int classes;
    int32_t *features; /* of all examples, end to end */
    char error[128];
} corpus;

/* On failure, returns false with the cause in `error`. Call corpus_free() either way. */
bool corpus_read(FILE *file, corpus *self);
void corpus_free(corpus *self);

#endif
