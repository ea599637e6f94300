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

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argv[1][0] == 'f') faults(rank);
  if (argv[1][0] == 'p') profile(rank);
  if (argv[1][0] == 'g') grow();
  MPI_Finalize();
}
