/* Bare loops on two bound threads: the loads and stores of a benchmark, and nothing else. */
#define _GNU_SOURCE
#include "support.h"

#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static float *random_array(int stream, int64_t count) {
    size_t bytes = ((size_t)count * sizeof(float) / HUGE_PAGE + 1) * HUGE_PAGE;
    /* Staggered, so that the arrays do not compete for the same cache sets. */
    float *array = aligned_alloc(HUGE_PAGE, bytes + HUGE_PAGE);
    if (!array) {
        perror("aligned_alloc");
        exit(1);
    }
    madvise(array, bytes, MADV_HUGEPAGE);
    array += (int64_t)stream * 272;
    for (int64_t i = 0; i < count; i++)
        array[i] = element(stream, i);
    return array;
}

static double adamw(float *const *arrays, int64_t count) {
    float *gradient = arrays[0], *weights = arrays[1], *mean = arrays[2], *square = arrays[3];
    double start = now();
#pragma omp parallel for simd
    for (int64_t i = 0; i < count; i++) {
        float step = gradient[i];
        weights[i] += step;
        mean[i] += step;
        square[i] += step;
    }
    return now() - start;
}

static double all_reduce(float *const *arrays, int64_t count) {
#pragma omp parallel for
    for (int rank = 0; rank < 2; rank++)
        memcpy(arrays[rank], arrays[rank + 2], (size_t)count * sizeof(float));
    float *first = arrays[0], *second = arrays[1];
    double start = now();
#pragma omp parallel for simd
    for (int64_t i = 0; i < count; i++)
        first[i] = second[i] = first[i] + second[i];
    return now() - start;
}

int main(int argc, char **argv) {
    int64_t count = argc == 4 ? strtoll(argv[2], NULL, 10) : 0;
    long repeats = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    if (count < 1 || repeats < 1 ||
        (strcmp(argv[1], "adamw") != 0 && strcmp(argv[1], "all_reduce") != 0)) {
        fprintf(stderr, "usage: probe adamw|all_reduce ELEMENTS REPEATS\n");
        return 2;
    }
    float *arrays[4];
    for (int i = 0; i < 4; i++)
        arrays[i] = random_array(i, count);
    double *seconds = zeros(WARM_UP + repeats, sizeof *seconds);
    for (long i = 0; i < WARM_UP + repeats; i++)
        seconds[i] = (strcmp(argv[1], "adamw") == 0 ? adamw : all_reduce)(arrays, count);
    print_samples(seconds + WARM_UP, repeats);
    free(seconds);
    return 0;
}
