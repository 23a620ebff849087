/* Times an fp32 tensor's way to the other rank and back, and prints rank 0's samples. */
#include "carrier.h"
#include "support.h"

#include <string.h>

static double there_and_back(int rank, const float **incoming) {
    const double start = now();
    if (rank == 0)
        carrier_send();
    *incoming = carrier_receive();
    if (rank == 1)
        carrier_send();
    return now() - start;
}

int main(int argc, char **argv) {
    const int64_t count = argc == 3 ? strtoll(argv[1], NULL, 10) / (int64_t)sizeof(float) : 0;
    const long repeats = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || repeats < 1) {
        fprintf(stderr, "usage: round_trip BYTES REPEATS\n");
        return 2;
    }
    float *outgoing = zeros(count, sizeof(float)), *source = zeros(count, sizeof(float));
    double *seconds = zeros(repeats, sizeof *seconds);
    const int rank = carrier_open(outgoing, count);
    const float *incoming = NULL;
    for (int64_t i = 0; i < count; i++)
        source[i] = element(rank, i);
    for (long i = -WARM_UP; i < repeats; i++) {
        memcpy(outgoing, source, (size_t)count * sizeof(float));
        carrier_barrier();
        seconds[i < 0 ? 0 : i] = there_and_back(rank, &incoming);
    }
    int64_t right = 0;
    while (right < count && incoming[right] == element(!rank, right))
        right++;
    carrier_close();
    if (right < count)
        fprintf(stderr, "element %lld arrived wrong\n", (long long)right);
    else if (rank == 0)
        print_samples(seconds, repeats);
    free(outgoing);
    free(source);
    free(seconds);
    return right < count;
}
