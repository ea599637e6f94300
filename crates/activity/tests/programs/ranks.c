// Only MPI's own threads are left to post the semaphore.
#include <mpi.h>
#include <semaphore.h>

static sem_t ready;

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  sem_init(&ready, 0, 0);
  sem_wait(&ready);
}
