// Prints the microseconds that one step of the named pattern takes: on the clock for two ranks, and
// in the rank's own CPU time for one that talks to itself.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FACE = 8192 };
static int rank, size, peer;
static double *out, *in;

static void exchange(void) {
  MPI_Sendrecv(out, 1, MPI_DOUBLE, peer, 0, in, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void reduce(void) { MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static void halo(void) {
  MPI_Request requests[4];
  for (int side = 0; side < 2; side++) {
    MPI_Irecv(in + side * FACE, FACE, MPI_DOUBLE, peer, side, MPI_COMM_WORLD, &requests[side]);
    MPI_Isend(out + side * FACE, FACE, MPI_DOUBLE, peer, side, MPI_COMM_WORLD, &requests[2 + side]);
  }
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void allocate(void) {
  void *volatile block = malloc(64);
  free(block);
}

static double now(void) {
  struct timespec time;
  clock_gettime(size == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  const char *names[] = {"exchange", "reduce", "halo", "allocate"};
  void (*steps[])(void) = {exchange, reduce, halo, allocate};
  int which = 0, count = atoi(argv[2]);
  while (which < 3 && strcmp(names[which], argv[1])) which++;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  peer = size - 1 - rank;
  out = calloc(2 * FACE, sizeof *out), in = calloc(2 * FACE, sizeof *in);
  MPI_Barrier(MPI_COMM_WORLD);
  double start = now();
  for (int step = 0; step < count; step++) steps[which]();
  if (rank == 0) printf("%f\n", (now() - start) * 1e6 / count);
  MPI_Finalize();
}
