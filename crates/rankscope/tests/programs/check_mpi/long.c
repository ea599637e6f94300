// One rank that talks to itself for many rings' worth, and errs at the very end.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int out = 0, in;
  MPI_Init(&argc, &argv);
  fclose(fopen("ready", "w"));
  while (access("go", F_OK) != 0) usleep(1000);
  for (int step = 0; step < 100000; step++)
    MPI_Sendrecv(&out, 1, MPI_INT, 0, step % 999, &in, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(&out, 1, MPI_INT, 0, 0, &in, 1, MPI_FLOAT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @last
  puts("done");
  MPI_Finalize();
}
