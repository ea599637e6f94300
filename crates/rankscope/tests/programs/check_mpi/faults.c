// Faults that a job survives, for four ranks. The argument names a group of them.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IGNORE MPI_STATUS_IGNORE
static int rank, ints[64], more[64];
static double reals[64], table[4];
static MPI_Comm comm;

static void fresh(void) {
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
}

static MPI_Datatype record(MPI_Datatype second) {
  MPI_Datatype made, parts[] = {MPI_INT, second};
  MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 8}, parts, &made);
  MPI_Type_commit(&made);
  return made;
}

__attribute__((noinline)) static void post(void *data, MPI_Datatype type, int to) {
  MPI_Send(data, 1, type, to, 3, comm); // @wrapped
}

static void messages(void) {
  MPI_Request request, both[2];
  MPI_Message message;
  fresh();
  if (rank == 0) post(reals, record(MPI_DOUBLE), 1); // @wrapper
  if (rank == 1) MPI_Recv(reals, 1, record(MPI_LONG), MPI_ANY_SOURCE, MPI_ANY_TAG, comm, IGNORE); // @struct

  if (rank == 2) MPI_Send_init(ints, 2, MPI_INT, 3, 1, comm, &request); // @persistent-send
  if (rank == 3) MPI_Recv_init(reals, 2, MPI_FLOAT, 2, 1, comm, &request); // @persistent
  for (int step = 0; step < 5 && rank >= 2; step++) {
    MPI_Start(&request);
    MPI_Wait(&request, IGNORE);
  }

  if (rank == 0) MPI_Send(reals, 1, MPI_DOUBLE, 2, 2, comm); // @probed-send
  if (rank == 2) MPI_Mprobe(MPI_ANY_SOURCE, 2, comm, &message, IGNORE);
  if (rank == 2) MPI_Mrecv(ints, 2, MPI_INT, &message, IGNORE); // @probed

  // The wildcard is posted first and completed last, and takes the first message.
  if (rank == 1) MPI_Send(ints, 1, MPI_INT, 0, 4, comm); // @first-send
  if (rank == 1) MPI_Send(reals, 1, MPI_FLOAT, 0, 4, comm);
  if (rank == 0) {
    MPI_Irecv(ints, 1, MPI_UNSIGNED, MPI_ANY_SOURCE, 4, comm, &both[0]); // @wildcard
    MPI_Irecv(reals, 1, MPI_FLOAT, 1, 4, comm, &both[1]);
    MPI_Wait(&both[1], IGNORE);
    MPI_Wait(&both[0], IGNORE);
  }

  MPI_Barrier(comm); // Or the first wildcard could take one of the next two messages.
  if (rank == 3) MPI_Send(ints, 8, MPI_INT, 1, 5, comm); // @long-send
  if (rank == 1) MPI_Recv(ints, 4, MPI_INT, 3, 5, comm, IGNORE); // @truncated
  if (rank == 2) MPI_Send(ints, 1, MPI_INT, 1, 6, comm); // @unreceived
}

static void add(void *in, void *out, int *count, MPI_Datatype *type) { *(int *)out += *(int *)in; }
static void multiply(void *in, void *out, int *count, MPI_Datatype *type) { *(int *)out *= *(int *)in; }

static void collectives(void) {
  MPI_Op own;
  int ones[] = {1, 1, 1, 1}, twos[] = {2, 2, 2, 2}, places[] = {0, 2, 4, 6}, bytes[] = {0, 8, 16, 24};
  MPI_Datatype sent[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
  MPI_Datatype expected[] = {MPI_INT, rank == 3 ? MPI_FLOAT : MPI_INT, MPI_INT, MPI_INT};
  MPI_Request request;
  fresh();
  for (int step = 0; step < 3; step++)
    MPI_Bcast(ints, 2, rank == 2 ? MPI_FLOAT : MPI_INT, 0, comm); // @broadcast
  MPI_Bcast(ints, 2, rank == 1 ? MPI_FLOAT : MPI_INT, 1, comm); // @odd-root
  MPI_Gatherv(ints, rank == 3 ? 1 : 2, MPI_INT, more, twos, places, MPI_INT, 0, comm); // @gatherv
  MPI_Alltoallw(ints, ones, bytes, sent, more, ones, bytes, expected, comm); // @alltoallw
  MPI_Iallreduce(ints, more, 1, MPI_INT, rank == 1 ? MPI_PROD : MPI_SUM, comm, &request); // @operation
  MPI_Wait(&request, IGNORE);
  MPI_Op_create(rank == 0 ? multiply : add, 1, &own);
  MPI_Allreduce(ints, more, 1, MPI_INT, own, comm); // @function
  MPI_Bcast(ints, 0, MPI_INT, rank == 2 ? 1 : 0, comm); // @root
  fresh();
  if (rank == 3) MPI_Reduce(ints, more, 0, MPI_INT, MPI_SUM, 0, comm); // @reduce
  else MPI_Bcast(ints, 0, MPI_INT, 0, comm); // @instead
  fresh();
  if (rank == 0) MPI_Bcast(ints, 1, MPI_INT, 0, comm); // @alone
}

__attribute__((noinline)) static void send_local(MPI_Request *request) {
  int local[4] = {0};
  MPI_Isend(local, 4, MPI_INT, 1, 0, comm, request); // @returned
}

static void buffers(void) {
  MPI_Request request, both[2];
  MPI_Datatype column;
  MPI_Win window;
  fresh();
  MPI_Type_vector(4, 1, 4, MPI_DOUBLE, &column);
  MPI_Type_commit(&column);
  MPI_Win_create(more, sizeof more, sizeof *more, MPI_INFO_NULL, comm, &window);
  MPI_Win_fence(0, window);
  if (rank == 2) MPI_Put(ints, 1, MPI_INT, 3, 0, 1, MPI_INT, window); // @put
  ints[0]++;
  MPI_Win_fence(0, window); // @fence
  MPI_Win_free(&window);
  for (int count = 0; rank == 1 && count < 8; count++) MPI_Recv(reals, sizeof reals, MPI_PACKED, 0, 0, comm, IGNORE);
  if (rank == 0) {
    int local[6] = {0};
    double *block = calloc(16, sizeof *block); // @allocated
    MPI_Isend(block, 1, column, 1, 0, comm, &request); // @changed
    block[8] = 1;
    MPI_Wait(&request, IGNORE); // @completed
    MPI_Send(block + 4, 13, MPI_DOUBLE, 1, 0, comm); // @heap
    MPI_Send(table, 5, MPI_DOUBLE, 1, 0, comm); // @global
    MPI_Send(local, 6, MPI_DOUBLE, 1, 0, comm); // @local
    MPI_Isend(block + 2, 2, MPI_DOUBLE, 1, 0, comm, &request); // @freed
    free(block); // @free
    MPI_Wait(&request, IGNORE);
    send_local(&request);
    MPI_Wait(&request, IGNORE);
    MPI_Isend(ints, 1, MPI_INT, 1, 0, comm, &request); // @lost
    MPI_Send(ints, 1, MPI_INT, 1, 0, comm);
  }
  if (rank == 2) {
    MPI_Irecv(reals, 1, column, 3, 0, comm, &both[0]); // @earlier
    MPI_Irecv(reals + 11, 4, MPI_DOUBLE, 3, 0, comm, &both[1]); // @overlap
    MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
  }
  for (int count = 0; rank == 3 && count < 2; count++) MPI_Send(reals, 4, MPI_DOUBLE, 2, 0, comm);
  if (rank == 3) {
    MPI_Irecv(more, 2, MPI_INT, 2, 1, comm, &request); // @written
    more[1] = 7;
    MPI_Send(NULL, 0, MPI_INT, 2, 2, comm);
    MPI_Wait(&request, IGNORE);
  }
  if (rank == 2) MPI_Recv(NULL, 0, MPI_INT, 3, 2, comm, IGNORE);
  if (rank == 2) MPI_Send((int[]){8, 9}, 2, MPI_INT, 3, 1, comm);
  MPI_Sendrecv(ints, 4, MPI_INT, rank ^ 1, 3, ints + 2, 4, MPI_INT, rank ^ 1, 3, comm, IGNORE); // @aliased
}

static void *from_thread(void *unused) {
  MPI_Barrier(MPI_COMM_SELF); // @thread
  return unused;
}

static void arguments(void) {
  MPI_Datatype uncommitted;
  pthread_t thread;
  fresh();
  MPI_Type_contiguous(2, MPI_INT, &uncommitted);
  if (rank == 0) MPI_Send(ints, 1, MPI_INT, 4, 0, comm); // @destination
  if (rank == 1) MPI_Recv(ints, -3, MPI_INT, 0, 0, comm, IGNORE); // @count
  if (rank == 2) MPI_Send(ints, 1, MPI_INT, 0, -7, comm); // @tag
  if (rank == 3) MPI_Send(ints, 1, uncommitted, 0, 0, comm); // @uncommitted
  MPI_Allreduce(reals, reals + 1, 1, MPI_DOUBLE, MPI_BAND, comm); // @bitwise
  if (rank == 2 && pthread_create(&thread, NULL, from_thread, NULL) == 0) pthread_join(thread, NULL);
}

static void buffering(void) {
  MPI_Request request;
  int next = (rank + 1) % 4, last = (rank + 3) % 4;
  fresh();
  for (int step = 0; step < 10; step++) {
    MPI_Send(ints, 1, MPI_INT, next, 0, comm); // @ring
    MPI_Recv(more, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, IGNORE); // @ring-receive
  }
  if (rank < 2) {
    MPI_Isend(ints, 1, MPI_INT, 1 - rank, 1, comm, &request); // @immediate
    MPI_Wait(&request, IGNORE); // @wait
    MPI_Recv(more, 1, MPI_INT, 1 - rank, 1, comm, IGNORE);
  }
  if (rank == 2) MPI_Send(ints, 1, MPI_INT, next, 2, comm); // @before-barrier
  MPI_Barrier(comm); // @barrier
  if (rank == 3) MPI_Recv(more, 1, MPI_INT, last, 2, comm, IGNORE);
  if (rank == 1) MPI_Recv(more, 1, MPI_INT, 0, 3, comm, IGNORE); // @before-broadcast
  MPI_Bcast(ints, 1, MPI_INT, 0, comm); // @loose
  if (rank == 0) MPI_Send(ints, 1, MPI_INT, 1, 3, comm);
}

static void *receive_slowly(void *unused) {
  MPI_Recv(ints, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, IGNORE);
  return unused;
}

// Whichever thread comes second is at fault. The first cannot leave before the second has come.
static void concurrent(void) {
  pthread_t thread;
  if (rank == 0 && pthread_create(&thread, NULL, receive_slowly, NULL) == 0) {
    MPI_Sendrecv(more, 1, MPI_INT, 1, 1, more + 1, 1, MPI_INT, 1, 2, MPI_COMM_WORLD, IGNORE);
    pthread_join(thread, NULL);
  }
  if (rank == 1) {
    MPI_Recv(more, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, IGNORE);
    MPI_Ssend(ints, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Send(ints, 1, MPI_INT, 0, 2, MPI_COMM_WORLD);
  }
}

int main(int argc, char **argv) {
  int provided, is_concurrent = !strcmp(argv[1], "concurrent");
  if (!strcmp(argv[1], "early")) MPI_Barrier(MPI_COMM_WORLD); // @early
  MPI_Init_thread(&argc, &argv, is_concurrent ? MPI_THREAD_SERIALIZED : MPI_THREAD_FUNNELED, &provided); // @init
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (!strcmp(argv[1], "messages")) messages();
  if (!strcmp(argv[1], "collectives")) collectives();
  if (!strcmp(argv[1], "buffers")) buffers();
  if (!strcmp(argv[1], "arguments")) arguments();
  if (!strcmp(argv[1], "buffering")) buffering();
  if (is_concurrent) concurrent();
  if (!strcmp(argv[1], "fatal")) {
    if (rank == 0) MPI_Send(ints, 8, MPI_INT, 1, 0, MPI_COMM_WORLD); // @fatal-send
    if (rank == 1) MPI_Recv(ints, 4, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, IGNORE); // @fatal
  }
  if (!strcmp(argv[1], "stuck")) {
    if (rank == 2) MPI_Barrier(MPI_COMM_WORLD); // @stuck
    else MPI_Allreduce(ints, more, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); // @stuck-others
  }
  MPI_Barrier(MPI_COMM_WORLD);
  printf("rank %d is done\n", rank);
  MPI_Finalize(); // @finalize
  if (!strcmp(argv[1], "late") && rank == 1) MPI_Barrier(MPI_COMM_WORLD); // @late
}
