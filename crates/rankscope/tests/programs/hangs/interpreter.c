// Carries out a generated communication program. Each line of it is a rank, a word and five numbers.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (strcmp(word, name) == 0)
#define IGNORE MPI_STATUS_IGNORE

static MPI_Comm comms[64];
static MPI_Request requests[4096];
static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;

static int *ints(int count) { return calloc(count + 1, sizeof(int)); }

static int message(const char *word, MPI_Comm comm, int peer, int tag, int count, MPI_Request *request) {
  MPI_Message taken;
  int size, *data = ints(count);
  MPI_Comm_size(comm, &size);
  if (peer < 0) peer = MPI_ANY_SOURCE;
  if (tag < 0) tag = MPI_ANY_TAG;
  if IS("send") MPI_Send(data, count, MPI_INT, peer, tag, comm);
  else if IS("ssend") MPI_Ssend(data, count, MPI_INT, peer, tag, comm);
  else if IS("isend") MPI_Isend(data, count, MPI_INT, peer, tag, comm, request);
  else if IS("issend") MPI_Issend(data, count, MPI_INT, peer, tag, comm, request);
  else if IS("psend") MPI_Send_init(data, count, MPI_INT, peer, tag, comm, request), MPI_Start(request);
  else if IS("recv") MPI_Recv(data, count, MPI_INT, peer, tag, comm, IGNORE);
  else if IS("irecv") MPI_Irecv(data, count, MPI_INT, peer, tag, comm, request);
  else if IS("precv") MPI_Recv_init(data, count, MPI_INT, peer, tag, comm, request), MPI_Start(request);
  else if IS("probe") MPI_Probe(peer, tag, comm, IGNORE), MPI_Recv(data, count, MPI_INT, peer, tag, comm, IGNORE);
  else if IS("mprobe") MPI_Mprobe(peer, tag, comm, &taken, IGNORE), MPI_Mrecv(data, count, MPI_INT, &taken, IGNORE);
  else if IS("shift") MPI_Sendrecv_replace(data, count, MPI_INT, (peer + 1) % size, tag, (peer + size - 1) % size, tag, comm, IGNORE);
  else return 0;
  return 1;
}

static int collective(const char *word, MPI_Comm comm, int root, int count, MPI_Request *request) {
  int size;
  MPI_Comm_size(comm, &size);
  int *in = ints(count * size), *out = ints(count * size);
  if IS("barrier") MPI_Barrier(comm);
  else if IS("bcast") MPI_Bcast(in, count, MPI_INT, root, comm);
  else if IS("reduce") MPI_Reduce(in, out, count, MPI_INT, MPI_SUM, root, comm);
  else if IS("allreduce") MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, comm);
  else if IS("gather") MPI_Gather(in, count, MPI_INT, out, count, MPI_INT, root, comm);
  else if IS("scatter") MPI_Scatter(in, count, MPI_INT, out, count, MPI_INT, root, comm);
  else if IS("alltoall") MPI_Alltoall(in, count, MPI_INT, out, count, MPI_INT, comm);
  else if IS("scan") MPI_Scan(in, out, count, MPI_INT, MPI_SUM, comm);
  else if IS("ibarrier") MPI_Ibarrier(comm, request);
  else if IS("iallreduce") MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, comm, request);
  else if IS("ibcast") MPI_Ibcast(in, count, MPI_INT, root, comm, request);
  else return 0;
  return 1;
}

static int completion(const char *word, MPI_Request *first, int count) {
  int index = 0, flag = 0, indices[64];
  if IS("waitall") MPI_Waitall(count, first, no_statuses);
  else if IS("waiteach") for (; index < count; index++) MPI_Wait(first + index, IGNORE);
  else if IS("waitone") MPI_Waitany(count, first, &index, IGNORE);
  else if IS("waitany") while (index != MPI_UNDEFINED) MPI_Waitany(count, first, &index, IGNORE);
  else if IS("waitsome") while (index != MPI_UNDEFINED) MPI_Waitsome(count, first, &index, indices, no_statuses);
  else if IS("testall") while (!flag) MPI_Testall(count, first, &flag, no_statuses);
  else return 0;
  return 1;
}

int main(int argc, char **argv) {
  int me, rank, comm, peer, tag, count, slot;
  char word[32];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(comms[0] = MPI_COMM_WORLD, &me);
  FILE *program = fopen(argv[1], "r");
  while (fscanf(program, "%d %31s %d %d %d %d %d", &rank, word, &comm, &peer, &tag, &count, &slot) == 7) {
    if (rank != me || completion(word, requests + slot, count)) continue;
    if IS("sleep") usleep(1000 * count);
    else if IS("dup") MPI_Comm_dup(comms[comm], comms + slot);
    else if IS("split") MPI_Comm_split(comms[comm], peer, tag, comms + slot);
    else if (!message(word, comms[comm], peer, tag, count, requests + slot) &&
             !collective(word, comms[comm], peer, count, requests + slot))
      abort();
  }
  MPI_Finalize();
}
