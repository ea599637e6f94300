// endurance SECONDS: ten times a second, each rank does everything of which the agent keeps track.
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *churn(void *unused) {
  char *volatile block = malloc(1 << 20);
  memset(block, 1, 1 << 20);
  free(block);
  return unused;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank, goes_on = 1, token = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  double end = MPI_Wtime() + atof(argv[1]);
  for (int step = 0; goes_on; step++) {
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Isend(&step, 1, MPI_INT, 1 - rank, step % 1000, copy, &request);
    MPI_Recv(&token, 1, MPI_INT, 1 - rank, step % 1000, copy, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
    pthread_t thread;
    pthread_create(&thread, NULL, churn, NULL);
    pthread_join(thread, NULL);
    dlclose(dlopen("libresolv.so.2", RTLD_NOW));
    if (step % 4 == 0 && system(step % 8 ? "/bin/true" : "/bin/false") < 0) abort();
    // Now and then the other rank waits for long enough to be looked at.
    usleep(rank == 0 && step % 1000 == 500 ? 1500000 : 100000);
    goes_on = MPI_Wtime() < end;
    MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  MPI_Finalize();
}
