// The last rank takes 800 MB. Only for a virtual machine: see scripts/test-kernel.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 2 << 20, MOST_BLOCKS = 400 };
char *volatile latest;

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int step = 0; step < MOST_BLOCKS && rank == size - 1; step++) {
    latest = malloc(BLOCK); // @leak
    memset(latest, 1, BLOCK);
    usleep(20000);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}
