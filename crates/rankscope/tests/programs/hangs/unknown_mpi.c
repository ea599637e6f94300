// An MPI of one rank whose interface is like no other, and, without LIBRARY, a program that uses it.
#include <stdio.h>
#include <unistd.h>

#ifdef LIBRARY
int PMPI_Comm_size(long comm, int *size) { return *size = 1, 0; }
int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Barrier(long comm) { return usleep(100000); }
int MPI_Sendrecv(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long *sum) {
  return *sum = a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k, 0;
}
int MPI_Recv(void) { return pause(); }
int MPI_Finalize(void) { return 0; }
#else
int MPI_Init(), MPI_Barrier(), MPI_Sendrecv(), MPI_Recv(), MPI_Finalize();

int main(int argc, char **argv) {
  long sum;
  MPI_Init(&argc, &argv);
  if (argc > 1) MPI_Recv(); // @recv
  for (int step = 0; step < 60; step++) MPI_Barrier(7L);
  MPI_Sendrecv(1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, &sum);
  printf("%ld\n", sum);
  return MPI_Finalize();
}
#endif
