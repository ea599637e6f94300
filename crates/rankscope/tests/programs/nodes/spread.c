// spread WHAT FIRST LAST: the ranks meet, and then FIRST to LAST do WHAT while the others wait.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int *halo, cell;

static void await(const char *file) {
  fclose(fopen("ready", "w"));
  while (access(file, F_OK) != 0) usleep(100000); // @await
}

static void work(void) {
  for (int step = 0; step < 80; step++) {
    puts("step");
    fflush(stdout);
    usleep(100000);
  }
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const char *what = rank >= atoi(argv[2]) && rank <= atoi(argv[3]) ? argv[1] : "";
  halo = strstr(what, "crash") ? NULL : &cell;
  MPI_Barrier(MPI_COMM_WORLD);
  if (!strcmp(what, "wait") || !strcmp(what, "late-crash")) await("go");
  if (!strcmp(what, "work")) work();
  if (!strcmp(what, "kill")) raise(SIGKILL);
  if (!strcmp(what, "leave")) exit(0); // @leave
  if (!strcmp(what, "receive"))
    MPI_Recv(&cell, 1, MPI_INT, (rank + 1) % size, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @receive
  if (!strcmp(what, "mistype") && rank == atoi(argv[2]))
    MPI_Send(&cell, 1, MPI_INT, atoi(argv[3]), 7, MPI_COMM_WORLD); // @send-int
  if (!strcmp(what, "mistype") && rank == atoi(argv[3]))
    MPI_Recv(&cell, 1, MPI_FLOAT, atoi(argv[2]), 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @take-float
  *halo = rank; // @crash
  if (strcmp(what, "skip")) MPI_Barrier(MPI_COMM_WORLD); // @barrier
  MPI_Finalize();
}
