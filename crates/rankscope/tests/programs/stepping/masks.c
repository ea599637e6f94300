// Signals that a call from the debugger must leave as they are.
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

static char *page;
static volatile int terminations, alarms;

int twice(int value) { return 2 * value; }

void linger(void) {
  for (;;) pause();
}

void await_alarm(void) {
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL);
  linger();
}

static void open_page(int number) { mprotect(page, 1, PROT_READ | PROT_WRITE); }
static void count(int number) { ++*(number == SIGTERM ? &terminations : &alarms); }

int main(void) {
  page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGSEGV, open_page);
  signal(SIGTERM, count);
  signal(SIGALRM, count);
  sigset_t faults, after;
  sigemptyset(&faults);
  sigaddset(&faults, SIGSEGV);
  sigprocmask(SIG_BLOCK, &faults, NULL);
  sigprocmask(SIG_UNBLOCK, &faults, &after); // @blocked
  *page = 7;
  raise(SIGTERM);
  printf("%d %d %d %d\n", sigismember(&after, SIGSEGV), *page, terminations, alarms);
  return 0;
}
