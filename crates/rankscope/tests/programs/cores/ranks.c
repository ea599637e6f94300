// Rank 2 fails while the others wait for it. Each has far more memory than a small core may hold.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

struct tile {
  int width;
  double *weights;
  double *halo;
};

int steps_done;
_Thread_local int own_step;

static void fill(struct tile *tile) {
  tile->halo[0] = tile->weights[3] + tile->width; // @here
}

int main(int count, char **arguments) {
  int rank;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  size_t size = count > 1 ? (size_t)atoi(arguments[1]) << 20 : 1;
  char *field = memset(malloc(size), 1, size);
  struct tile *tile = malloc(sizeof *tile);
  *tile = (struct tile){8, calloc(8, sizeof(double)), rank == 2 ? NULL : malloc(64)};
  tile->weights[3] = 2.5;
  steps_done = 41;
  own_step = 17;
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 2 && count > 2)
    MPI_Abort(MPI_COMM_WORLD, 3); // @aborts
  fill(tile);
  MPI_Barrier(MPI_COMM_WORLD); // @waits
  free(field);
  return MPI_Finalize();
}
