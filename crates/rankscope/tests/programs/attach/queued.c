// Rank 1 sends with one tag and then idles; rank 0 waits for another tag, and rank 2 for both of them.
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int rank, value = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 1, 71, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @receives
  if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 17, MPI_COMM_WORLD);
  while (rank == 1) sleep(1000); // @idles
  MPI_Barrier(MPI_COMM_WORLD); // @waits
  MPI_Finalize();
}
