/* Bare loops on two bound threads: the loads and stores of a benchmark, and nothing else. */
#define _GNU_SOURCE
#include "support.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum { HUGE_PAGE = 2 << 20 };

static void require(bool succeeded, const char *call) {
    if (succeeded)
        return;
    perror(call);
    exit(1);
}

static float *random_array(int stream, int64_t count) {
    size_t bytes = ((size_t)count * sizeof(float) / HUGE_PAGE + 1) * HUGE_PAGE;
    /* Staggered, so that the arrays do not compete for the same cache sets. */
    float *array = aligned_alloc(HUGE_PAGE, bytes + HUGE_PAGE);
    require(array != NULL, "aligned_alloc");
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

/* A pass for the norm, then the update. The first array holds both 16-bit ones. */
static double adamw_bf16(float *const *arrays, int64_t count) {
    uint16_t *gradient = (uint16_t *)arrays[0], *weights = gradient + count, norm = 0;
    float *master = arrays[1], *mean = arrays[2], *square = arrays[3];
    double start = now();
#pragma omp parallel for simd reduction(| : norm)
    for (int64_t i = 0; i < count; i++)
        norm |= gradient[i];
#pragma omp parallel for simd
    for (int64_t i = 0; i < count; i++) {
        float step = gradient[i];
        master[i] += step;
        mean[i] += step;
        square[i] += step;
        weights[i] += norm;
    }
    return now() - start;
}

/* Each rank copies an array of its own, in order. */
static double copy(float *const *arrays, int64_t count) {
    double start = now();
#pragma omp parallel for
    for (int rank = 0; rank < 2; rank++)
        memcpy(arrays[rank], arrays[rank + 2], (size_t)count * sizeof(float));
    return now() - start;
}

static double all_reduce(float *const *arrays, int64_t count) {
    copy(arrays, count);
    float *first = arrays[0], *second = arrays[1];
    double start = now();
#pragma omp parallel for simd
    for (int64_t i = 0; i < count; i++)
        first[i] = second[i] = first[i] + second[i];
    return now() - start;
}

static void connect_on_loopback(int *ends) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int door = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    require(door >= 0 && ends[0] >= 0 && bind(door, (void *)&address, size) == 0 &&
                listen(door, 1) == 0 && getsockname(door, (void *)&address, &size) == 0 &&
                connect(ends[0], (void *)&address, size) == 0,
            "a connection");
    ends[1] = accept(door, NULL, NULL);
    require(ends[1] >= 0, "accept");
}

static size_t moved(ssize_t result) {
    require(result >= 0 || errno == EAGAIN, "a transfer");
    return result > 0 ? (size_t)result : 0;
}

/* The bytes of an all-reduce through bare sockets, with no sums. */
static double tcp(float *const *arrays, int64_t count) {
    enum { PIECE = 256 << 10 };
    static int ends[2];
    if (!ends[0])
        connect_on_loopback(ends);
    const size_t bytes = (size_t)count * sizeof(float);
    double start = now();
#pragma omp parallel for
    for (int rank = 0; rank < 2; rank++) {
        char *data = (char *)arrays[rank];
        for (size_t sent = 0, received = 0; sent < bytes || received < bytes;) {
            const size_t piece = bytes - sent < PIECE ? bytes - sent : PIECE;
            if (piece)
                sent += moved(send(ends[rank], data + sent, piece, MSG_DONTWAIT));
            if (received < sent)
                received += moved(recv(ends[rank], data + received, sent - received, MSG_DONTWAIT));
        }
    }
    return now() - start;
}

static const struct {
    const char *name;
    double (*run)(float *const *arrays, int64_t count);
} loops[] = {{"adamw", adamw},
             {"adamw_bf16", adamw_bf16},
             {"all_reduce", all_reduce},
             {"copy", copy},
             {"tcp", tcp}};

int main(int argc, char **argv) {
    int64_t count = argc == 4 ? strtoll(argv[2], NULL, 10) : 0;
    long repeats = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    double (*run)(float *const *, int64_t) = NULL;
    for (size_t i = 0; i < sizeof loops / sizeof *loops && argc == 4; i++)
        if (strcmp(argv[1], loops[i].name) == 0)
            run = loops[i].run;
    if (count < 1 || repeats < 1 || !run) {
        fprintf(stderr, "usage: probe adamw|adamw_bf16|all_reduce|copy|tcp ELEMENTS REPEATS\n");
        return 2;
    }
    float *arrays[4];
    for (int i = 0; i < 4; i++)
        arrays[i] = random_array(i, count);
    double *seconds = zeros(WARM_UP + repeats, sizeof *seconds);
    for (long i = 0; i < WARM_UP + repeats; i++)
        seconds[i] = run(arrays, count);
    print_samples(seconds + WARM_UP, repeats);
    free(seconds);
    return 0;
}
