// A random program that is right by construction: all ranks draw one sequence of events, and each does its
// part in that order, so it needs no buffering. Arguments: a seed, how many events, and how many of the
// messages are received as the wrong type, which it prints.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 12, KINDS = 5 };
static unsigned long long shared, own;
static MPI_Request requests[SLOTS];
static double *buffers[SLOTS];

static int draw(unsigned long long *state, int below) {
  *state = *state * 6364136223846793005ull + 1442695040888963407ull;
  return (*state >> 33) % below;
}

// What MPI has given back is scribbled on and freed at once.
static void retire(int slot) {
  if (buffers[slot]) memset(buffers[slot], draw(&own, 256), 256);
  free(buffers[slot]);
  buffers[slot] = NULL;
}

static void complete_some(void) {
  int slot = draw(&own, SLOTS), flag, count, indices[SLOTS];
  switch (draw(&own, 6)) {
  case 0: MPI_Waitall(SLOTS, requests, MPI_STATUSES_IGNORE); break;
  case 1: MPI_Waitany(SLOTS, requests, &slot, MPI_STATUS_IGNORE); break;
  case 2: MPI_Testsome(SLOTS, requests, &count, indices, MPI_STATUSES_IGNORE); break;
  case 3: MPI_Test(&requests[slot], &flag, MPI_STATUS_IGNORE); break;
  default: MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
  }
  for (slot = 0; slot < SLOTS; slot++)
    if (requests[slot] == MPI_REQUEST_NULL) retire(slot);
}

static int take_slot(void) {
  int slot = draw(&own, SLOTS);
  MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
  retire(slot);
  buffers[slot] = malloc(256);
  memset(buffers[slot], draw(&own, 256), 256);
  return slot;
}

int main(int argc, char **argv) {
  int rank, size, events = atoi(argv[2]), faults = atoi(argv[3]), made = 0;
  MPI_Comm comms[2] = {MPI_COMM_WORLD};
  MPI_Datatype types[KINDS] = {MPI_INT, MPI_DOUBLE, MPI_SHORT};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comms[1]);
  MPI_Type_vector(3, 1, 2, MPI_DOUBLE, &types[3]);
  MPI_Type_indexed(2, (int[]){1, 2}, (int[]){4, 0}, MPI_INT, &types[4]);
  MPI_Type_commit(&types[3]);
  MPI_Type_commit(&types[4]);
  shared = atoi(argv[1]), own = shared * 977 + rank;
  for (int slot = 0; slot < SLOTS; slot++) requests[slot] = MPI_REQUEST_NULL;
  for (int event = 0; event < events; event++) {
    int which = draw(&shared, 2), me = which ? size - 1 - rank : rank;
    int from = draw(&shared, size), to = (from + 1 + draw(&shared, size - 1)) % size;
    int count = 1 + draw(&shared, 4), kind = draw(&shared, KINDS), how = draw(&shared, 20);
    // A tag names its sender, so that a wildcard for the source leaves no choice.
    int tag = 2 * from + draw(&shared, 2);
    int is_wrong = how > 1 && kind == 0 && made < faults && event > events / 2;
    MPI_Comm comm = comms[which];
    MPI_Datatype type = types[kind];
    made += is_wrong;
    if (how > 1 && me != from && me != to) continue;
    int slot = take_slot(), is_blocking = draw(&own, 3) == 0;
    void *buffer = buffers[slot];
    if (how == 0) {
      MPI_Bcast(buffer, count, type, from, comm);
    } else if (how == 1) {
      MPI_Iallreduce(MPI_IN_PLACE, buffer, count, MPI_INT, MPI_BXOR, comm, &requests[slot]);
    } else if (me == from) {
      if (is_blocking) MPI_Send(buffer, count, type, to, tag, comm);
      else MPI_Isend(buffer, count, type, to, tag, comm, &requests[slot]);
    } else {
      int wildcard = draw(&own, 3);
      from = wildcard == 1 ? MPI_ANY_SOURCE : from, tag = wildcard == 2 ? MPI_ANY_TAG : tag;
      MPI_Irecv(buffer, count + draw(&own, 2), is_wrong ? MPI_FLOAT : type, from, tag, comm, &requests[slot]); // @receive
    }
    if (draw(&own, 4) == 0) complete_some();
  }
  MPI_Waitall(SLOTS, requests, MPI_STATUSES_IGNORE);
  if (rank == 0) printf("%d\n", made);
  MPI_Finalize();
}
