// Rank 2 has a bad cell. With an argument, the job spins until `released` is set.
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

struct grid {
  int n;
  double dt;
  double cells[2][3];
};

volatile int released;
int visits;

int twice(int value) {
  return 2 * value; // @twice
}

static double relax(struct grid *grid, int step) {
  double sum = 0; // @relax
  for (int i = 0; i < grid->n; i++)
    sum += grid->cells[i / 3][i % 3] * grid->dt; // @add
  visits++; // @count
  return sum + step; // @return
}

int main(int argc, char **argv) {
  int rank, size, token = 0; // @first
  alarm(300); // Ends a job that a failed test has left behind.
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  struct grid grid = {6, 0.5, {{1, 2, 3}, {4, 5, 6}}};
  if (rank == 2) grid.cells[1][1] = NAN;
  double residual = 0;
  for (int step = 0; step < 5; step++)
    residual = relax(&grid, step); // @call
  if (rank == 0) { // @relaxed
    token = twice(21); // @make
    for (int to = 1; to < size; to++) MPI_Send(&token, 1, MPI_INT, to, 7, MPI_COMM_WORLD);
  } else {
    MPI_Recv(&token, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @receive
  }
  printf("token %d \033]0;title\007\n", token); // @print
  fflush(stdout);
  while (argc > 1 && !released) // @spin
    ;
  MPI_Barrier(MPI_COMM_WORLD); // @barrier
  if (rank == 0) printf("residual %g\n", residual);
  MPI_Finalize();
  return 0;
}
