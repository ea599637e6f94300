// scale RANKS THREADS LIBRARIES: its own launcher. All wait, with a frame in each library on their
// stacks. When standard input ends, the last rank crashes.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int (*step)(void *);

#ifdef LIBRARY
int pass(step *next) { return (*next)(next + 1) + 1; }
#else
static int is_last;
static int *volatile nowhere;

static void *rest(void *unused) {
  for (;;) pause();
}

static int innermost(void *unused) {
  char byte;
  if (write(1, "r", 1) && read(0, &byte, 1) == 0 && is_last) *nowhere = 1;
  rest(NULL);
}

static void launch(int ranks, char **argv) {
  setenv("PMI_SIZE", argv[1], 1);
  for (int rank = 0; rank < ranks; rank++) {
    char number[16];
    sprintf(number, "%d", rank);
    setenv("PMI_RANK", number, 1);
    if (fork() == 0) execv(argv[0], argv);
  }
  wait(NULL);
  exit(1);
}

int main(int argc, char **argv) {
  int ranks = atoi(argv[1]), threads = atoi(argv[2]), libraries = atoi(argv[3]);
  if (!getenv("PMI_RANK")) launch(ranks, argv);
  is_last = atoi(getenv("PMI_RANK")) == ranks - 1;
  for (pthread_t thread; --threads;) pthread_create(&thread, NULL, rest, NULL);
  step steps[libraries + 1];
  for (int i = 0; i < libraries; i++) {
    char name[32];
    sprintf(name, "./lib%d.so", i);
    steps[i] = (step)dlsym(dlopen(name, RTLD_NOW), "pass");
  }
  steps[libraries] = innermost;
  return steps[0](steps + 1);
}
#endif
