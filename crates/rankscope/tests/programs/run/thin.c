// An installed code: a `main` that only calls its library, where rank 0 speaks for all.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

void simulate(char how);

#ifdef LIBRARY
void give_up(int rank) {
  if (rank == 0) fputs("step 9\nERROR: no atoms are left\n", stdout);
  MPI_Finalize();
  exit(1);
}

void send_to_nobody(void) {
  static char large[1 << 22];
  MPI_Send(large, sizeof large, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
}

void simulate(char how) {
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (how == 'e') give_up(rank);
  if (how == 's' && rank == 1) send_to_nobody();
  if (rank == 1) raise(SIGKILL);
  MPI_Barrier(MPI_COMM_WORLD);
}
#else
int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  simulate(argv[1][0]);
}
#endif
