// Correct programs in which every thread waits for seconds, with no timeout, for something that comes.
#define _GNU_SOURCE
#include <aio.h>
#include <omp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SECONDS = 6 };
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sem_t ready;
static volatile int is_done;

static void post(int signal) { sem_post(&ready); }
static void post_later(union sigval unused) { sem_post(&ready); }
static void announce(int signal) { is_done = 1; pthread_cond_broadcast(&changed); }
static void unlock_gate(int signal) { pthread_mutex_unlock(&gate); }
static void *open_gate(void *unused) { sleep(SECONDS); pthread_mutex_unlock(&gate); return NULL; }
static void *lock_gate(void *unused) { pthread_mutex_lock(&gate); return NULL; }

static void *await_news(void *unused) {
  pthread_mutex_lock(&gate);
  while (!is_done) pthread_cond_wait(&changed, &gate);
  pthread_mutex_unlock(&gate);
  return NULL;
}

int main(int argc, char **argv) {
#define IS(name) !strcmp(argv[1], name)
  pthread_t thread, other;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post_later};
  sem_init(&ready, 0, 0);
  if (IS("alarm")) {
    signal(SIGALRM, post);
    alarm(SECONDS);
    while (sem_wait(&ready));
  }
  if (IS("child")) {
    signal(SIGCHLD, announce);
    if (!fork()) _exit(sleep(SECONDS));
    pthread_create(&thread, NULL, await_news, NULL);
    pthread_join(thread, NULL);
  }
  if (IS("timer")) {
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {SECONDS}}, NULL);
    sem_wait(&ready);
  }
  if (IS("aio")) {
    int ends[2], byte;
    if (pipe(ends)) return 1;
    if (!fork()) _exit(sleep(SECONDS) + write(ends[1], "", 1));
    struct aiocb request = {.aio_fildes = ends[0], .aio_buf = &byte, .aio_nbytes = 1, .aio_sigevent = event};
    aio_read(&request);
    sem_wait(&ready);
  }
  if (IS("shared")) {
    sem_t *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(shared, 1, 0);
    if (!fork()) _exit(sleep(SECONDS) + sem_post(shared));
    sem_wait(shared);
  }
  if (IS("gate") || IS("handover")) {
    if (IS("gate")) lock_gate(NULL);
    else pthread_create(&other, NULL, lock_gate, NULL), pthread_join(other, NULL);
    pthread_create(&thread, NULL, open_gate, NULL);
    lock_gate(NULL);
  }
  if (IS("unlock")) {
    signal(SIGALRM, unlock_gate);
    alarm(SECONDS);
    lock_gate(NULL);
    lock_gate(NULL);
  }
  if (IS("critical")) {
#pragma omp parallel num_threads(2)
#pragma omp critical
    sleep(SECONDS / 2);
  }
}
