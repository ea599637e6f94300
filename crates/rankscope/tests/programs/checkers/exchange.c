// A correct exchange, with the mistakes whose letters are in its argument.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 20000 };
struct padded { char tag; double value; };
void *volatile lost;

int main(int argc, char **argv) {
  const char *what = argv[1];
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int right = (rank + 1) % size, left = (rank + size - 1) % size;
  double *out = malloc(N * sizeof *out), *in = malloc(N * sizeof *in), sum = 0, total;
  double *scratch = calloc(100000 * (rank + 1), sizeof *scratch); // @scratch
  for (int i = 0; i < N; i++) out[i] = i + scratch[i];
  MPI_Sendrecv(out, N, MPI_DOUBLE, right, 0, in, N, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < N * 20 * (rank + 1); i++) sum += in[i % N] > 5; // @busy
  struct padded item;
  item.tag = 1, item.value = 2;
  MPI_Bcast(&item, sizeof item, MPI_BYTE, 0, MPI_COMM_WORLD);
  MPI_Allreduce(&sum, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

  int *few = malloc(4 * sizeof *few), room[8]; // @few
  if (rank != 1 || !strchr(what, 'u')) memset(few, 0, 4 * sizeof *few);
  if (few[0] == 77) puts("77"); // @unset
  int count = strchr(what, 'c') ? 5 : 4;
  if (rank == 1) MPI_Send(few, count, MPI_INT, 0, 1, MPI_COMM_WORLD); // @count
  if (rank == 0) MPI_Recv(room, 8, strchr(what, 't') ? MPI_FLOAT : MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (strchr(what, 'l')) lost = malloc(1000 * (rank + 1)), lost = NULL; // @lost
  if (strchr(what, 'o') && rank == 1) few[count] = rank; // @overflow
  if (strchr(what, 'h')) MPI_Recv(room, 1, MPI_INT, left, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @stuck
  MPI_Barrier(MPI_COMM_WORLD);
  free(few), free(out), free(in), free(scratch);
  MPI_Finalize();
  if (rank == 0) printf("%.0f\n", total);
}
