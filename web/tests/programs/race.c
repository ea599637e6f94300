// Two threads count without a lock.
#include <pthread.h>
#include <stdio.h>

static long total;

static void *count(void *unused) {
  for (int i = 0; i < 50000; i++) total++; // @race
  return unused;
}

int main(void) {
  pthread_t one, other;
  pthread_create(&one, NULL, count, NULL);
  pthread_create(&other, NULL, count, NULL);
  pthread_join(one, NULL);
  pthread_join(other, NULL);
  printf("%ld\n", total);
}
