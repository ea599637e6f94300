// Usage: relax STEPS [WHAT RANK]. In step 5, that rank does something wrong.
// With -DSERIAL it needs no MPI.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifndef SERIAL
#include <mpi.h>
#endif

static int rank;
static double *halo;

static void misbehave(const char *what, double *local) {
  if (!strcmp(what, "drift")) *local += 1e-4;
  if (!strcmp(what, "crash")) *halo = *local; // @crash
  if (!strcmp(what, "exit")) exit(3); // @exit
  if (!strcmp(what, "wait")) {
    fclose(fopen("ready", "w"));
    while (access("go", F_OK)) usleep(1000); // @wait
  }
#ifndef SERIAL
  if (!strcmp(what, "abort")) MPI_Abort(MPI_COMM_WORLD, 7); // @abort
  if (!strcmp(what, "error")) MPI_Send(local, 1, MPI_DOUBLE, 99, 0, MPI_COMM_WORLD); // @error
  if (!strcmp(what, "receive")) MPI_Recv(local, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @receive
#endif
}

static double combine(double local) {
  double sum = local; // @combine
#ifndef SERIAL
  MPI_Allreduce(&local, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
#endif
  return sum;
}

int main(int count, char **words) {
  int steps = atoi(words[1]); // @first
#ifndef SERIAL
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
  printf("starting\n"); // @print
  printf("I am %d\n", rank);
  double total = 0; // @printed
  for (int step = 1; step <= steps; step++) {
    double local = 0.5 * step + rank;
    if (count > 3 && step == 5 && rank == atoi(words[3])) misbehave(words[2], &local);
    total += combine(local); // @step
  }
  if (rank == 0) printf("total %g\n", total); // @total
#ifndef SERIAL
  MPI_Finalize();
#endif
  return 0;
}
