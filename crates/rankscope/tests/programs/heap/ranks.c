#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile last;
void *held[1000];

static void faults(int rank) {
  char *window;
  MPI_Alloc_mem(100, MPI_INFO_NULL, &window); // @window
  if (rank == 1) window[100] = 1;
  MPI_Free_mem(window);
  MPI_Alloc_mem(64, MPI_INFO_NULL, &window);
  if (rank == 2) free(window); // @mismatch
  else MPI_Free_mem(window);
  for (int i = 0; i < 50; i++) last = malloc(1024); // @leak
  last = NULL;
}

// A message so large that the kernel copies it.
static void receive(int rank) {
  double *halo = calloc(100000 - 2 * rank, sizeof *halo); // @halo
  if (rank == 0) MPI_Send(halo, 100000, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(halo, 100000, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @receive
  free(halo);
}

// Rank 1 has a passing peak, and then keeps four times as much as the others.
static void profile(int rank) {
  if (rank == 1) {
    last = malloc(100 << 20); // @passing
    free(last);
  }
  for (int i = 0; i < (rank == 1 ? 40 : 10); i++) held[i] = calloc(1, 1 << 20); // @held
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) {
    FILE *file = fopen("ready", "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
  }
  pause();
}

// Grows until it is told to stop.
static void grow(void) {
  for (int i = 0; i < 1000 && access("stop", F_OK) != 0; i++, usleep(20000))
    held[i] = memset(malloc(1 << 19), 1, 1 << 19); // @grow
}

// Rank 1 sets up while rank 0 is inside MPI_Init.
static void start_slowly(void) {
  if (atoi(getenv("OMPI_COMM_WORLD_RANK")) == 0) return (void)fclose(fopen("starting", "w"));
  while (access("starting", F_OK) != 0) usleep(10000);
  for (int i = 0; i < 160; i++, usleep(20000)) held[i] = memset(malloc(1 << 19), 1, 1 << 19);
}

int main(int argc, char **argv) {
  int rank;
  if (argv[1][0] == 's') start_slowly();
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argv[1][0] == 'f') faults(rank);
  if (argv[1][0] == 'p') profile(rank);
  if (argv[1][0] == 'r') receive(rank);
  if (argv[1][0] == 'g') grow();
  MPI_Finalize();
}
