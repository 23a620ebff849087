#include "carrier.h"

#include <mpi.h>

static float *sent, *received;
static int rank, elements;

int carrier_open(float *outgoing, int64_t count) {
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sent = outgoing;
    elements = (int)count;
    MPI_Alloc_mem(count * (MPI_Aint)sizeof(float), MPI_INFO_NULL, &received);
    return rank;
}

void carrier_barrier(void) {
    MPI_Barrier(MPI_COMM_WORLD);
}

void carrier_send(void) {
    MPI_Send(sent, elements, MPI_FLOAT, !rank, 0, MPI_COMM_WORLD);
}

const float *carrier_receive(void) {
    MPI_Recv(received, elements, MPI_FLOAT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return received;
}

void carrier_close(void) {
    MPI_Free_mem(received);
    MPI_Finalize();
}
