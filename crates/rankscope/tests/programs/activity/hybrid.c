// Rank 1 goes wrong among its threads, while the others wait for it in MPI.
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t halo_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t packed;

static void *pack(void *unused) {
  pthread_mutex_lock(&halo_lock); // @pack
  return NULL;
}

static void *send_late(void *unused) {
  sleep(6);
  MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
  return NULL;
}

int main(int argc, char **argv) {
  int rank, level;
  pthread_t thread;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  sem_init(&packed, 0, 0);
  if (rank == 1 && !strcmp(argv[1], "join")) {
    pthread_mutex_lock(&halo_lock);
    pthread_create(&thread, NULL, pack, NULL);
    pthread_join(thread, NULL);
  }
  if (rank == 1 && !strcmp(argv[1], "semaphore")) sem_wait(&packed); // @semaphore
  if (!strcmp(argv[1], "late")) {
    if (rank == 1) pthread_create(&thread, NULL, send_late, NULL);
    MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    else pthread_join(thread, NULL);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}
