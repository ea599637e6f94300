// Times MPI calls, alternately through the program's own names and directly in the library.
// Under `rankscope run` the first go through the probe, so both are measured in one process.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 201, REPEATS = 2000 };

typedef struct {
  typeof(MPI_Send) *send;
  typeof(MPI_Recv) *recv;
  typeof(MPI_Isend) *isend;
  typeof(MPI_Irecv) *irecv;
  typeof(MPI_Waitall) *waitall;
  typeof(MPI_Iprobe) *iprobe;
  typeof(MPI_Allreduce) *allreduce;
} Calls;

static int rank;
static double out, in;
static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;

static void ping_pong(const Calls *mpi) {
  if (rank == 1) mpi->recv(&in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  mpi->send(&out, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
  if (rank == 0) mpi->recv(&in, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void exchange(const Calls *mpi) {
  MPI_Request requests[2];
  mpi->irecv(&in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, requests);
  mpi->isend(&out, 1, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, requests + 1);
  mpi->waitall(2, requests, no_statuses);
}

static void probe(const Calls *mpi) {
  int found;
  mpi->iprobe(0, 1, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
}

static void reduce(const Calls *mpi) { mpi->allreduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_SELF); }

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

// Prints the medians, in nanoseconds for each call.
static void measure(const char *name, void (*step)(const Calls *), int calls, const Calls ways[2]) {
  static double times[2][ROUNDS];
  for (int round = 0; round < 2 * ROUNDS; round++) {
    double start = MPI_Wtime();
    for (int i = 0; i < REPEATS; i++) step(&ways[round % 2]);
    times[round % 2][round / 2] = (MPI_Wtime() - start) * 1e9 / REPEATS / calls;
  }
  for (int way = 0; way < 2; way++) qsort(times[way], ROUNDS, sizeof(double), ascending);
  if (rank == 0) printf("%s %f %f\n", name, times[0][ROUNDS / 2], times[1][ROUNDS / 2]);
}

int main(int argc, char **argv) {
  int level = argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  Dl_info place;
  dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_library_version"), &place);
  void *library = dlopen(place.dli_fname, RTLD_NOW);
#define DIRECT(name) dlsym(library, #name)
  const Calls ways[2] = {
      {DIRECT(MPI_Send), DIRECT(MPI_Recv), DIRECT(MPI_Isend), DIRECT(MPI_Irecv), DIRECT(MPI_Waitall), DIRECT(MPI_Iprobe), DIRECT(MPI_Allreduce)},
      {MPI_Send, MPI_Recv, MPI_Isend, MPI_Irecv, MPI_Waitall, MPI_Iprobe, MPI_Allreduce},
  };
  measure("ping-pong", ping_pong, 2, ways);
  measure("irecv+isend+waitall", exchange, 3, ways);
  measure("iprobe", probe, 1, ways);
  measure("allreduce", reduce, 1, ways);
  MPI_Finalize();
}
