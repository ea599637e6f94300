// One rank waits for a lock that another of its threads keeps; the others wait for it in a barrier.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t locked;
char *field;

static void *write_log(void *unused) {
  volatile int lines = 77;
  pthread_mutex_lock(&log_lock);
  pthread_barrier_wait(&locked);
  while (lines) pause(); // @keeps
  return unused;
}

__attribute__((noinline)) static int report(int step) {
  pthread_mutex_lock(&log_lock); // @odd
  return step;
}

int main(int argc, char **argv) {
  int rank, provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int step = rank == atoi(argv[1]) ? 17 : 41;
  if (step == 17) {
    pthread_t logger;
    field = memset(malloc(200 << 20), 1, 200 << 20);
    pthread_barrier_init(&locked, NULL, 2);
    pthread_create(&logger, NULL, write_log, NULL);
    pthread_barrier_wait(&locked);
    step += report(step); // @calls
  }
  MPI_Barrier(MPI_COMM_WORLD); // @waits
  MPI_Finalize();
  return step;
}
