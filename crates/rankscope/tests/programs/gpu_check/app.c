// Takes the place of flaws.cu where there is no GPU. The first argument says how it ends.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static volatile sig_atomic_t signals;
static void count(int signal) { signals += signal == SIGUSR1 ? 1 : 100; }

int main(int argc, char **argv) {
  int rank = 0;
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
  const char *how = argc > 1 ? argv[1] : "";
  if (!strcmp(how, "echo")) {
    for (int i = 0; i < argc; i++) printf("[%s]", argv[i]);
    for (int letter; (letter = getchar()) != EOF;) putchar(letter);
  }
  if (!strcmp(how, "wait")) {
    signal(SIGUSR1, count);
    signal(SIGUSR2, count);
    printf("%d\n", getpid());
    fflush(stdout);
    while (signals < 100) usleep(1000);
    printf("signals %d\n", signals);
  }
  if (rank == (argc > 2 ? atoi(argv[2]) : 0)) {
    if (!strcmp(how, "crash")) *(volatile int *)0 = 1; // @crash
    if (!strcmp(how, "fail")) exit(3); // @fail
  }
#ifdef WITH_MPI
  MPI_Finalize();
#endif
  return 0;
}
