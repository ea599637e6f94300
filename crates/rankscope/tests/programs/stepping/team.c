/* Eight threads pass one line 100,000 times in all, under a rain of signals. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

enum { THREADS = 8 };
static long passes = 100000 / THREADS;
static long sums[THREADS];
static volatile sig_atomic_t alarms;
long stride = 1;

static void note(int signal) { alarms += signal > 0; }

__attribute__((noinline)) static long weigh(long i) {
  return i % 7;
}

static void *work(void *slot) {
  long *sum = slot;
  for (long i = 0; i < passes; i++) {
    *sum += stride;   // @pass
    *sum += weigh(i); // @weigh
  }
  return NULL;
}

int main(int count, char **words) {
  if (count > 1) passes = atol(words[1]);
  struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};
  sigaction(SIGALRM, &action, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, &sums[i]);
  long total = 0, expected = 0;
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), total += sums[i];
  for (long i = 0; i < passes; i++) expected += THREADS * (1 + i % 7);
  printf("%s\n", total == expected ? "right" : "wrong"); // @done
  return total != expected;
}
