#include "reducer.h"

#include <mpi.h>

static float *buffer;
static int elements;

float *reducer_open(int64_t count, bool shared, int *rank, int *ranks) {
    (void)shared;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, ranks);
    elements = (int)count;
    MPI_Alloc_mem(count * (MPI_Aint)sizeof(float), MPI_INFO_NULL, &buffer);
    return buffer;
}

void reducer_barrier(void) {
    MPI_Barrier(MPI_COMM_WORLD);
}

void reducer_sum(void) {
    MPI_Allreduce(MPI_IN_PLACE, buffer, elements, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void reducer_close(void) {
    MPI_Free_mem(buffer);
    MPI_Finalize();
}
