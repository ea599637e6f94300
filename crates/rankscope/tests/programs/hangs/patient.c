// A correct job of three ranks, which again and again looks deadlocked for longer than a proof takes.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, token;

static void linger(void) { usleep(2500000); }

static void *send_late(void *unused) {
  linger();
  MPI_Send(&rank, 1, MPI_INT, 1, 0, WORLD);
  return unused;
}

static void another_thread_sends(void) {
  pthread_t thread;
  if (rank == 0) pthread_create(&thread, NULL, send_late, NULL);
  MPI_Recv(&token, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, IGNORE);
  if (rank == 0) pthread_join(thread, NULL);
  else MPI_Send(&token, 1, MPI_INT, (rank + 1) % 3, 0, WORLD);
}

static void slow_sum(void *in, void *out, int *count, MPI_Datatype *type) {
  static int has_lingered;
  if (!has_lingered++) linger();
  *(int *)out += *(int *)in;
}

static void slow_operation(void) {
  MPI_Op op;
  MPI_Op_create(slow_sum, 1, &op);
  MPI_Allreduce(&rank, &token, 1, MPI_INT, op, WORLD);
}

static int last_words(MPI_Comm comm, int key, void *value, void *extra) {
  if (rank == 0) linger();
  return MPI_Allreduce(&rank, &token, 1, MPI_INT, MPI_SUM, WORLD);
}

static void callback_in_finalize(void) {
  int key;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_words, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

// A receive is cancelled, one is freed, and more requests are awaited than the record lists.
static void odd_requests(void) {
  enum { MANY = 3000 };
  static int inbox[MANY];
  static MPI_Request requests[2 * MANY];
  MPI_Status *volatile none = MPI_STATUSES_IGNORE;
  MPI_Irecv(&token, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, requests);
  MPI_Cancel(requests);
  MPI_Wait(requests, IGNORE);
  MPI_Barrier(WORLD);
  if (rank == 2) linger();
  for (int i = 0; i < MANY; i++) {
    MPI_Irecv(inbox + i, 1, MPI_INT, MPI_ANY_SOURCE, i, WORLD, requests + i);
    MPI_Isend(&rank, 1, MPI_INT, (rank + 1) % 3, i, WORLD, requests + MANY + i);
  }
  MPI_Waitall(2 * MANY, requests, none);
  token = inbox[MANY - 1];
}

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void *pass_gate(void *unused) { return pthread_mutex_lock(&gate), unused; }

static void *open_gate(void *unused) { return linger(), linger(), pthread_mutex_unlock(&gate), unused; }

// POSIX leaves this undefined, but glibc runs it.
static void mutex_as_gate(void) {
  pthread_t worker, keeper;
  pthread_mutex_lock(&gate);
  pthread_create(&worker, NULL, pass_gate, NULL);
  pthread_create(&keeper, NULL, open_gate, NULL);
  pthread_join(worker, NULL);
}

static void *cancel_late(void *request) { return linger(), linger(), MPI_Cancel(request), NULL; }

static void cancelled_by_another_thread(void) {
  pthread_t thread;
  MPI_Request request, copy;
  if (rank != 0) return;
  MPI_Irecv(&token, 1, MPI_INT, 1, 0, WORLD, &request);
  copy = request;
  pthread_create(&thread, NULL, cancel_late, &copy);
  MPI_Wait(&request, IGNORE);
  pthread_join(thread, NULL);
}

static void streams(void) {
  MPI_Request requests[60];
  MPI_Status *volatile none = MPI_STATUSES_IGNORE;
  for (int i = 0; i < 60 && rank == 1; i++) usleep(100000), MPI_Isend(&rank, 1, MPI_INT, 0, i, WORLD, requests + i);
  if (rank == 1) MPI_Waitall(60, requests, none);
  MPI_Barrier(WORLD);
  for (int i = 0; i < 60 && rank == 0; i++) MPI_Recv(&token, 1, MPI_INT, 1, i, WORLD, IGNORE);
}

static void gives_up_polling(void) {
  int found = 0;
  for (double start = MPI_Wtime(); !found && MPI_Wtime() - start < 2.5;) MPI_Iprobe((rank + 1) % 3, 0, WORLD, &found, IGNORE);
}

// Only messages show that it moves, and it polls for each.
static void keeps_talking(void) {
  for (int step = 0; step < 60; step++) {
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    for (int done = 0; !done; usleep(1000)) MPI_Test(&request, &done, IGNORE);
    usleep(100000);
  }
}

#define CASE(name) if (strcmp(argv[1], #name) == 0) name();

int main(int argc, char **argv) {
  int level;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(WORLD, &rank);
  CASE(another_thread_sends) CASE(slow_operation) CASE(callback_in_finalize) CASE(odd_requests)
  CASE(gives_up_polling) CASE(keeps_talking) CASE(mutex_as_gate) CASE(cancelled_by_another_thread) CASE(streams)
  MPI_Finalize();
  if (rank == 0) printf("%d\n", token);
}
