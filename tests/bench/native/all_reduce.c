/* Times an fp32 all-reduce and prints rank 0's samples, in seconds, on one line. */
#include "reducer.h"
#include "support.h"

#include <string.h>

static void check_sum(const float *buffer, int64_t count, int ranks) {
    for (int64_t i = 0; i < count; i++) {
        float sum = 0;
        for (int rank = 0; rank < ranks; rank++)
            sum += element(rank, i);
        if (buffer[i] != sum) {
            fprintf(stderr, "element %lld is %g, not %g\n", (long long)i, buffer[i], sum);
            exit(1);
        }
    }
}

int main(int argc, char **argv) {
    int64_t count = argc == 4 ? strtoll(argv[1], NULL, 10) / (int64_t)sizeof(float) : 0;
    long repeats = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || repeats < 1 ||
        (strcmp(argv[3], "shared") != 0 && strcmp(argv[3], "own") != 0)) {
        fprintf(stderr, "usage: all_reduce BYTES REPEATS shared|own\n");
        return 2;
    }
    int rank, ranks;
    float *buffer = reducer_open(count, strcmp(argv[3], "shared") == 0, &rank, &ranks);
    float *source = zeros(count, sizeof *source);
    double *seconds = zeros(repeats, sizeof *seconds);
    for (int64_t i = 0; i < count; i++)
        source[i] = element(rank, i);
    for (long i = -WARM_UP; i < repeats; i++) {
        memcpy(buffer, source, (size_t)count * sizeof *source);
        reducer_barrier();
        double start = now();
        reducer_sum();
        if (i >= 0)
            seconds[i] = now() - start;
    }
    check_sum(buffer, count, ranks);
    reducer_close();
    if (rank == 0)
        print_samples(seconds, repeats);
    free(source);
    free(seconds);
    return 0;
}
