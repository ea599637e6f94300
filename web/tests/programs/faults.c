// A fault of each family, chosen by the first argument.
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

struct tile {
  double *halo;
  int width;
} tile;

static void fill_halo(struct tile *t, double value) {
  for (int i = 0; i < t->width; i++)
    t->halo[i] = value + i; // @crash
}

static void crash(void) {
  tile.width = 64;
  if (rank != 2) tile.halo = malloc(64 * sizeof(double));
  MPI_Barrier(MPI_COMM_WORLD);
  fill_halo(&tile, rank);
  MPI_Allreduce(MPI_IN_PLACE, tile.halo, 64, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); // @reduce
}

static void ring(void) {
  int token = 0;
  if (rank == 0) MPI_Send(&token, 1, MPI_INT, 1, 71, MPI_COMM_WORLD);
  if (rank < 3) MPI_Recv(&token, 1, MPI_INT, (rank + 1) % 3, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void mismatch(void) {
  int whole = 0;
  float real = 0;
  if (rank == 0) MPI_Send(&whole, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(&real, 1, MPI_FLOAT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Request forgotten;
  if (rank == 0) MPI_Irecv(&whole, 1, MPI_INT, 1, 5, MPI_COMM_WORLD, &forgotten);
}

// It is killed near the limit that the test states, as a scheduler would do it.
static void hoard(void) {
  for (int step = 0; rank == 1 && step < 12; step++) {
    memset(malloc(8 << 20), 1, 8 << 20); // @hoard
    usleep(100000);
  }
  if (rank == 1) sleep(1), raise(SIGKILL);
  MPI_Barrier(MPI_COMM_WORLD);
}

static pthread_mutex_t grid_lock = PTHREAD_MUTEX_INITIALIZER, log_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;

static void *logger(void *unused) {
  pthread_mutex_lock(&log_lock);
  pthread_barrier_wait(&both);
  pthread_mutex_lock(&grid_lock);
  return unused;
}

static void locks(void) {
  pthread_t other;
  pthread_barrier_init(&both, NULL, 2);
  pthread_create(&other, NULL, logger, NULL);
  pthread_mutex_lock(&grid_lock);
  pthread_barrier_wait(&both);
  pthread_mutex_lock(&log_lock);
}

static void freed(void) {
  int *counts = malloc(4 * sizeof(int)); // @allocated
  free(counts);
  counts[1] = 7;
}

static void markup(const char *label) {
  assert(!label); // </script><img src=x onerror="document.title='run'"><!--hole--> &amp; @markup
}

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "locks")) locks();
  if (!strcmp(argv[1], "freed")) freed();
  if (!strcmp(argv[1], "markup")) markup(argv[2]);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (!strcmp(argv[1], "crash")) crash();
  if (!strcmp(argv[1], "ring")) ring();
  if (!strcmp(argv[1], "mismatch")) mismatch();
  if (!strcmp(argv[1], "hoard")) hoard();
  MPI_Finalize();
}
