// `ranks MODE RANK`: that rank fails in that way, and the others wait for it.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int *volatile nowhere;
volatile sig_atomic_t asked_to_stop;

static void note_signal(int signal) { asked_to_stop++; }

// Tells the test that this rank has come so far, and its pid.
static void report_ready(int rank) {
  char name[32], draft[32];
  sprintf(name, "ready.%d", rank);
  sprintf(draft, "draft.%d", rank);
  FILE *file = fopen(draft, "w");
  fprintf(file, "%d", getpid());
  fclose(file);
  rename(draft, name);
}

__attribute__((noinline)) static void wait_for_go(void) {
  while (access("go", F_OK) && !asked_to_stop) usleep(2000);
}

__attribute__((noinline)) static void smash(int length) {
  char name[16];
  memset(name, 'A', length);
  puts(name);
} // @smash

int main(int argc, char **argv) {
  int rank, size, data[16] = {0};
  const char *mode = argv[1], *from_launcher = getenv("PMI_RANK") ?: getenv("OMPI_COMM_WORLD_RANK");
  int chosen = atoi(argv[2]);
  if (!strcmp(mode, "early") && atoi(from_launcher) == chosen) *nowhere = 1; // @early
  if (!strcmp(mode, "skip") && atoi(from_launcher) == chosen) report_ready(chosen), exit(0); // @skip
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (!strcmp(mode, "checkpoint")) signal(SIGTERM, note_signal);
  if (!strcmp(mode, "truncate") && rank == 0) MPI_Send(data, 16, MPI_INT, chosen, 0, MPI_COMM_WORLD);
  report_ready(rank);
  MPI_Barrier(MPI_COMM_WORLD);
  if (!strcmp(mode, "all")) *nowhere = 2; // @all
  if (rank == chosen) {
    if (!strncmp(mode, "wait", 4) || !strcmp(mode, "checkpoint")) wait_for_go(); // @wait
    if (strstr(mode, "null")) *nowhere = 3; // @null
    if (!strcmp(mode, "smash")) smash(100 * argc);
    if (!strcmp(mode, "abort")) MPI_Abort(MPI_COMM_WORLD, 42); // @abort
    if (!strcmp(mode, "exit")) exit(0); // @exit
    if (!strcmp(mode, "truncate")) MPI_Recv(data, 8, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @truncate
    if (!strcmp(mode, "bad_rank")) MPI_Send(data, 1, MPI_INT, size, 0, MPI_COMM_WORLD); // @bad_rank
    if (!strcmp(mode, "wait_fat")) {
      for (int i = 0; i < 30000; i++) memset(nowhere = malloc(10000), 1, 10000); // @fat
      for (int i = 0; i < 50; i++) free(nowhere = malloc(40 << 20));
      report_ready(size);
      pause();
    }
  }
  MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("rank %d of %d is done\n", rank, size);
  MPI_Finalize();
  return !strcmp(mode, "status") && rank == chosen ? 5 : 0;
}
