// Faults, and then dies in the way of one of the runtimes that print a backtrace first.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int aborts;

static void raise_again(int number) {
  signal(number, SIG_DFL);
  if (aborts)
    abort();
  raise(number);
}

int main(int count, char **arguments) {
  const char *way = arguments[1];
  struct sigaction action = {.sa_handler = raise_again};
  stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  sigaltstack(&other, NULL);
  action.sa_flags |= strstr(way, "info") ? SA_SIGINFO : 0;
  action.sa_flags |= strstr(way, "nodefer") ? SA_NODEFER : 0;
  action.sa_flags |= strstr(way, "altstack") ? SA_ONSTACK : 0;
  aborts = strstr(way, "abort") != NULL;
  sigaction(SIGSEGV, &action, NULL);
  sigaction(SIGFPE, &action, NULL);
  if (strstr(way, "sent"))
    raise(SIGSEGV); // @sent
  if (strstr(way, "divide"))
    return 100 / (count - 2); // @divides
  int *cells = NULL;
  cells[count] = 1; // @here
  return 0;
}
