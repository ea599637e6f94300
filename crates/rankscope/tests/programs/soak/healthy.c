/* A healthy job of about a quarter of a second, whose result rank 0 prints. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
  int rank;
  long sum = 0;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int round = 0; round < 20; round++) {
    long *mine = malloc(100000 * sizeof *mine), all;
    for (long i = 0; i < 200; i++)
      mine[i] = i * round + rank; // @fill
    MPI_Allreduce(&mine[199], &all, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    sum += all;
    free(mine);
    usleep(8000);
  }
  MPI_Finalize();
  if (rank == 0) printf("sum %ld\n", sum);
  return 0;
}
