// Four ranks wait in four ways. Each saves its record while it does, as a sample to damage.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int rank;

static void *save(void *unused) {
  sleep(3);
  char line[512], *start, *end;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps) && !strstr(line, "/memfd:rankscope ")) {}
  sscanf(line, "%p-%p", (void **)&start, (void **)&end);
  snprintf(line, sizeof line, "%d.record", rank);
  FILE *file = fopen(line, "w");
  fwrite(start, 1, end - start, file);
  fclose(file);
  return unused;
}

int main(int argc, char **argv) {
  int level;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  MPI_Datatype pair;
  MPI_Type_contiguous(2, MPI_INT, &pair);
  MPI_Type_commit(&pair);
  int in[8], out[8] = {0};
  MPI_Sendrecv(out, 1, pair, (rank + 1) % 4, 5, in, 1, pair, (rank + 3) % 4, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Allreduce(out, in, 2, MPI_INT, MPI_SUM, half);
  pthread_t saver;
  pthread_create(&saver, NULL, save, NULL);
  MPI_Request requests[3];
  MPI_Isend(out, 1, MPI_INT, (rank + 1) % 4, 17, MPI_COMM_WORLD, &requests[0]);
  if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(in, 1, pair, MPI_ANY_SOURCE, 71, half, MPI_STATUS_IGNORE);
  if (rank == 2) MPI_Ssend(out, 4, MPI_INT, 0, 3, MPI_COMM_WORLD);
  MPI_Irecv(in, 1, MPI_INT, 2, 18, MPI_COMM_WORLD, &requests[1]);
  MPI_Ibcast(out + 4, 1, MPI_INT, 1, MPI_COMM_WORLD, &requests[2]);
  MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}
