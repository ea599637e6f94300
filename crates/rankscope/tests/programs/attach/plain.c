// A program without MPI, in the state that its argument names.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))

volatile long rounds;
__thread int own = 5;

APART static void spin(int limit) {
  volatile int marker = 1234;
  while (rounds >= 0) rounds += marker < limit; // @spins
}

APART static int doze(int length) {
  char scratch[length];
  memset(scratch, 1, length);
  while (scratch[rounds]) pause(); // @dozes
  return length;
}

// Their frames are larger than any copy of a stack.
#define LARGE(name) \
  APART static void name(void) { \
    volatile char block[400000]; \
    for (int index = 0; index < 400000; index += 64) block[index] = 1; \
  }
LARGE(first)
LARGE(second)

APART static void handle(int number) {
  if (!number) raise(SIGUSR1); // @raises
  while (rounds >= 0) pause(); // @handles
}

static void *outlive(void *unused) {
  doze(100);
  return unused;
}

int main(int argc, char **argv) {
  pthread_t thread;
  if (!strcmp(argv[1], "spin")) spin(argc + 2000); // @calls-spin
  if (!strcmp(argv[1], "doze")) rounds = doze(argc * 150); // @calls-doze
  if (!strcmp(argv[1], "handle")) signal(SIGUSR1, handle), handle(0);
  if (!strcmp(argv[1], "outlive")) pthread_create(&thread, NULL, outlive, NULL), pthread_exit(NULL);
  if (!strcmp(argv[1], "traced")) {
    int child = fork();
    if (!child) ptrace(PTRACE_TRACEME, 0, 0, 0), doze(100);
    printf("%d\n", child), fflush(stdout), wait(NULL);
  }
  while (!strcmp(argv[1], "large")) {
    first(); // @first
    second(); // @second
  }
}
