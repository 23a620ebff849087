/* Times a sparse all-reduce. The file holds IDS int64 row indices for each rank in turn. */
#include "must.h"
#include "support.h"

enum { ROWS = 1000000, WIDTH = 64, IDS = 65536 };

/* Small integers, so that even the hottest row's sum is exact. */
static float value(int64_t index) {
    return (float)((int)element(0, index) % 16);
}

static void check(const gw_tensor *tensor, const int64_t *ids, int ranks) {
    float *table = zeros((int64_t)ROWS * WIDTH, sizeof *table);
    for (int64_t i = 0; i < (int64_t)ranks * IDS * WIDTH; i++)
        table[ids[i / WIDTH] * WIDTH + i % WIDTH] += value(i);
    gw_tensor_info sum = describe(tensor);
    for (int64_t i = 0; i < sum.rows * WIDTH; i++)
        table[sum.indices[i / WIDTH] * WIDTH + i % WIDTH] -= ((float *)sum.data)[i];
    for (int64_t i = 0; i < (int64_t)ROWS * WIDTH; i++)
        if (table[i] != 0) {
            fprintf(stderr, "row %lld is wrong\n", (long long)(i / WIDTH));
            exit(1);
        }
    free(table);
}

int main(int argc, char **argv) {
    long repeats = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (repeats < 1) {
        fprintf(stderr, "usage: sparse_all_reduce IDS_FILE REPEATS\n");
        return 2;
    }
    gw_context *context;
    gw_group *world;
    gw_tensor *tensor;
    int32_t rank, ranks;
    must(gw_context_create(NULL, &context));
    must(gw_context_world(context, &world));
    must(gw_group_rank(world, &rank));
    must(gw_group_size(world, &ranks));
    must(gw_tensor_create_sparse(GW_FLOAT32, 2, (int64_t[]){ROWS, WIDTH}, &tensor));
    int64_t *ids = zeros(ranks, IDS * sizeof *ids);
    FILE *file = fopen(argv[1], "rb");
    if (!file || fread(ids, IDS * sizeof *ids, (size_t)ranks, file) != (size_t)ranks) {
        fprintf(stderr, "cannot read %d ids a rank from %s\n", IDS, argv[1]);
        exit(1);
    }
    fclose(file);

    const int64_t count = (int64_t)IDS * WIDTH;
    float *values = zeros(count, sizeof *values);
    double *seconds = zeros(repeats, sizeof *seconds);
    for (long i = -WARM_UP; i < repeats; i++) {
        for (int64_t j = 0; j < count; j++)
            values[j] = value(rank * count + j);
        must(gw_barrier(world, NULL));
        double start = now();
        must(gw_tensor_wrap_rows(tensor, IDS, ids + (int64_t)rank * IDS, values));
        must(gw_all_reduce(world, tensor, GW_SUM, GW_STREAM_NONE, NULL));
        if (i >= 0)
            seconds[i] = now() - start;
    }
    check(tensor, ids, ranks);
    must(gw_context_close(context));
    if (rank == 0)
        print_samples(seconds, repeats);
    must(gw_release(tensor));
    must(gw_release(world));
    must(gw_release(context));
    free(seconds);
    free(values);
    free(ids);
    return 0;
}
