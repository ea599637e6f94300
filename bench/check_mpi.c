// Prints the microseconds that one step of the named pattern takes on two ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FACE = 8192 };
static int rank;
static double *out, *in;

static void ping_pong(void) {
  if (rank == 0) MPI_Send(out, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(in, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(out, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
}

static void reduce(void) { MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static void halo(void) {
  MPI_Request requests[4];
  for (int side = 0; side < 2; side++) {
    MPI_Irecv(in + side * FACE, FACE, MPI_DOUBLE, 1 - rank, side, MPI_COMM_WORLD, &requests[side]);
    MPI_Isend(out + side * FACE, FACE, MPI_DOUBLE, 1 - rank, side, MPI_COMM_WORLD, &requests[2 + side]);
  }
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void allocate(void) {
  void *volatile block = malloc(64);
  free(block);
}

int main(int argc, char **argv) {
  const char *names[] = {"ping-pong", "reduce", "halo", "allocate"};
  void (*steps[])(void) = {ping_pong, reduce, halo, allocate};
  int which = 0, count = atoi(argv[2]);
  while (which < 3 && strcmp(names[which], argv[1])) which++;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  out = calloc(2 * FACE, sizeof *out), in = calloc(2 * FACE, sizeof *in);
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (int step = 0; step < count; step++) steps[which]();
  if (rank == 0) printf("%f\n", (MPI_Wtime() - start) * 1e6 / count);
  MPI_Finalize();
}
