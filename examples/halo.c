// One rank forgets to allocate its halo. The launcher would only say that it got signal 11.
#include <mpi.h>
#include <stdlib.h>

struct tile { double *halo; int width; };

static inline void fill_halo(struct tile *t, double value) {
  for (int i = 0; i < t->width; i++)
    t->halo[i] = value + i;
}

struct tile tile;

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  tile.width = 64;
  if (rank != 11) tile.halo = malloc(64 * sizeof(double));
  MPI_Barrier(MPI_COMM_WORLD);
  fill_halo(&tile, rank);
  MPI_Allreduce(MPI_IN_PLACE, tile.halo, 64, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  MPI_Finalize();
}
