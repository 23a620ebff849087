/* Times a sparse all-reduce. The file holds IDS int64 row indices for each rank in turn. */
#include "must.h"
#include "support.h"

static int64_t table_rows, width, rank_ids;

/* Small integers, so that even the hottest row's sum is exact. */
static float value(int64_t index) {
    return (float)((int)element(0, index) % 16);
}

static void check(const gw_tensor *tensor, const int64_t *ids, int ranks) {
    float *table = zeros(table_rows * width, sizeof *table);
    for (int64_t i = 0; i < (int64_t)ranks * rank_ids * width; i++)
        table[ids[i / width] * width + i % width] += value(i);
    gw_tensor_info sum = describe(tensor);
    for (int64_t i = 0; i < sum.rows * width; i++)
        table[sum.indices[i / width] * width + i % width] -= ((float *)sum.data)[i];
    for (int64_t i = 0; i < table_rows * width; i++)
        if (table[i] != 0) {
            fprintf(stderr, "row %lld is wrong\n", (long long)(i / width));
            exit(1);
        }
    free(table);
}

int main(int argc, char **argv) {
    int64_t repeats = 0, *const sizes[] = {&table_rows, &width, &rank_ids, &repeats};
    for (int i = 0; i < 4 && argc == 6; i++)
        *sizes[i] = strtoll(argv[2 + i], NULL, 10);
    if (table_rows < 1 || width < 1 || rank_ids < 1 || repeats < 1) {
        fprintf(stderr, "usage: sparse_all_reduce IDS_FILE ROWS WIDTH IDS REPEATS\n");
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
    must(gw_tensor_create_sparse(GW_FLOAT32, 2, (int64_t[]){table_rows, width}, &tensor));
    int64_t *ids = zeros(ranks, (size_t)rank_ids * sizeof *ids);
    FILE *file = fopen(argv[1], "rb");
    if (!file || fread(ids, (size_t)rank_ids * sizeof *ids, (size_t)ranks, file) != (size_t)ranks) {
        fprintf(stderr, "cannot read the ids from %s\n", argv[1]);
        exit(1);
    }
    fclose(file);

    const int64_t count = rank_ids * width;
    float *values = zeros(count, sizeof *values);
    double *seconds = zeros(repeats, sizeof *seconds);
    for (long i = -WARM_UP; i < repeats; i++) {
        for (int64_t j = 0; j < count; j++)
            values[j] = value(rank * count + j);
        must(gw_barrier(world, NULL));
        double start = now();
        must(gw_tensor_wrap_rows(tensor, rank_ids, ids + (int64_t)rank * rank_ids, values));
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
