#include <pthread.h>

_Thread_local volatile int calls = 7;

__attribute__((noipa)) static void store(double *cell, double weight) { *cell = weight; }

static void *work(void *cell) {
  calls++;
  store(cell, 1.5);
  return cell;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, work, NULL);
  pthread_join(thread, NULL);
}
