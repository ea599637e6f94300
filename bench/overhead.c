// `overhead compute STEPS`: a stencil with halo exchange, a reduction and a scratch array in each step.
// `overhead start`: nothing but MPI's start and end.
// `overhead fault`: the last rank prints the time and crashes.
// `overhead allocate`: nothing but malloc and free.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CELLS = 1 << 16 };

static void compute(int rank, int size, long steps) {
  double *u = calloc(CELLS + 2, sizeof *u), total = 0;
  for (int i = 1; i <= CELLS; i++) u[i] = 1 + (i + rank) % 7;
  int left = (rank + size - 1) % size, right = (rank + 1) % size;
  for (long step = 0; step < steps; step++) {
    MPI_Sendrecv(u + 1, 1, MPI_DOUBLE, left, 0, u + CELLS + 1, 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(u + CELLS, 1, MPI_DOUBLE, right, 1, u, 1, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    double *next = malloc((CELLS + 2) * sizeof *next);
    for (int sweep = 0; sweep < 8; sweep++) {
      for (int i = 1; i <= CELLS; i++) next[i] = (u[i - 1] + u[i] + u[i + 1]) / 3;
      memcpy(u + 1, next + 1, CELLS * sizeof *u);
    }
    free(next);
    MPI_Allreduce(u + 1, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  if (rank == 0) printf("%g\n", total);
}

static void allocate(void) {
  enum { PAIRS = 50 * 1000 * 1000 };
  double start = MPI_Wtime();
  for (long i = 0; i < PAIRS; i++) {
    void *volatile block = malloc(16 + i % 256);
    free(block);
  }
  printf("%g\n", (MPI_Wtime() - start) * 1e9 / PAIRS);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (!strcmp(argv[1], "compute")) compute(rank, size, atol(argv[2]));
  if (!strcmp(argv[1], "allocate")) allocate();
  if (!strcmp(argv[1], "fault")) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) {
      struct timespec now;
      clock_gettime(CLOCK_MONOTONIC, &now);
      fprintf(stderr, "fault at %ld.%09ld\n", now.tv_sec, now.tv_nsec);
      *(volatile int *)0 = 1;
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Finalize();
}
