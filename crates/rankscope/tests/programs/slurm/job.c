// job WHAT [RANK]: the ranks meet, and then RANK does WHAT while the others wait for it.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int parity;

static void announce(void) {
  FILE *file = fopen("ready", "w");
  if (file) fclose(file);
}

// Until there is a file `go`.
static void linger(void) {
  while (access("go", F_OK) != 0) usleep(200000); // @linger
}

static void doze(void) {
  while (access("go", F_OK) != 0) usleep(300000); // @doze
}

int main(int argc, char **argv) {
  int rank, size, token = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const char *what = argv[1];
  int is_odd = rank == (argc > 2 ? atoi(argv[2]) : 0);
  parity = rank % 2;
  MPI_Barrier(MPI_COMM_WORLD);
  if (is_odd) announce();
  if (is_odd && !strcmp(what, "crash")) *(volatile int *)0 = rank; // @crash
  if (is_odd && !strcmp(what, "abort")) MPI_Abort(MPI_COMM_WORLD, 3); // @abort
  if (is_odd && !strcmp(what, "exit")) exit(5); // @exit
  if (is_odd && !strcmp(what, "deadlock"))
    MPI_Recv(&token, 1, MPI_INT, (rank + 1) % size, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @receive
  if (is_odd && !strcmp(what, "linger")) linger();
  if (!is_odd && !strcmp(what, "linger")) doze();
  MPI_Barrier(MPI_COMM_WORLD); // @barrier
  if (rank == 0) printf("%d ranks\n", size);
  MPI_Finalize();
}
