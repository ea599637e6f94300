/* For bench/debug.py: lines to step over, and a loop with a line to break on. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static double scaled(double value) { return value * 1.5; }

int main(int count, char **words) {
  double sum = 0;
  if (count > 1) {
    long passes = atol(words[1]);
    double started = now();
    for (long i = 0; i < passes; i++)
      sum += i; // @pass
    printf("seconds %g\n", now() - started);
    return 0;
  }
  int rank;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int round = 0; round < 1000; round++) {
    sum += rank; // @step
    sum = scaled(sum);
  }
  MPI_Finalize();
  return 0;
}
