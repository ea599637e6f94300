#include <mpi.h>
#include <stdlib.h>

struct tile { int width; double *halo; };
static int layers = 2;
int same_everywhere = 7;

static void fill(struct tile *t) {
  for (int i = 0; i < t->width; i++)
    t->halo[i] = same_everywhere; // @here
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int neighbours = rank == 2 ? 0 : 2;
  if (rank == 2) layers = -1;
  struct tile tile = {4, neighbours ? calloc(4 * layers, sizeof(double)) : NULL};
  MPI_Barrier(MPI_COMM_WORLD);
  fill(&tile);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}
