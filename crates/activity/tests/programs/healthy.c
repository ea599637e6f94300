// Correct programs whose threads do little but wait for each other, for ever.
#include <omp.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 4 };
static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;
static pthread_spinlock_t spinner;
static omp_lock_t lock;
static sem_t turns[THREADS];

static void work(int rounds) { for (volatile int i = 0; i < rounds; i++); }
static void *finish(void *unused) { work(1000); return NULL; }

int main(int argc, char **argv) {
  pthread_spin_init(&spinner, 0);
  omp_init_lock(&lock);
  for (int i = 0; i < THREADS; i++) sem_init(&turns[i], 0, i == 0);
#pragma omp parallel num_threads(THREADS)
  for (int me = omp_get_thread_num(), round = 0;; round++) {
    if (!strcmp(argv[1], "mutex")) {
      pthread_mutex_lock(&outer);
      pthread_mutex_lock(&inner);
      work(round % 7 * 100000);
      pthread_mutex_unlock(&outer);
      pthread_mutex_unlock(&inner);
    } else if (!strcmp(argv[1], "spin")) {
      if (me > 1) pause();
      pthread_spin_lock(&spinner);
      usleep(round % 4 * 20000);
      pthread_spin_unlock(&spinner);
    } else if (!strcmp(argv[1], "openmp")) {
      omp_set_lock(&lock);
#pragma omp critical
      usleep(round % 4 * 20000);
      omp_unset_lock(&lock);
#pragma omp barrier
    } else if (!strcmp(argv[1], "relay")) {
      sem_wait(&turns[me]);
      work(round % 5 * 50000);
      sem_post(&turns[(me + 1) % THREADS]);
    } else {
      pthread_t thread;
      if (me > 0) sem_wait(&turns[me]);
      pthread_create(&thread, NULL, finish, NULL);
      pthread_join(thread, NULL);
    }
  }
}
