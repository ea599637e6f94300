// Each case ends with its threads stuck, or waiting for something that may still come.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct queue { int length; pthread_mutex_t lock; pthread_cond_t filled; };
struct server { long id; struct queue queue; };

static pthread_mutex_t mesh_lock, locks[5];
static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t both, three;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_spinlock_t spinner;
static sem_t ready;
static const char *wanted;

static int is(const char *name) { return !strcmp(wanted, name); }
static void meet(void) { pthread_barrier_wait(&both); }
static void take(pthread_mutex_t *lock) { pthread_mutex_lock(lock); } // @take
static void post(int signal) { sem_post(&ready); }
static void relock(int signal) { take(&mesh_lock); }
static void initialise(void) { pthread_once(&once, initialise); }
static int visit(struct dl_phdr_info *info, size_t size, void *data) { meet(); take(&mesh_lock); return 1; }

static void serve(struct server *self) {
  pthread_mutex_lock(&self->queue.lock);
  while (!self->queue.length) pthread_cond_wait(&self->queue.filled, &self->queue.lock);
}

static void *other(void *argument) {
  if (is("exited")) take(&mesh_lock);
  if (is("order")) { take(&locks[3]); meet(); take(&mesh_lock); }
  if (is("join")) take(&mesh_lock);
  if (is("member")) take(&((struct server *)argument)->queue.lock);
  if (is("reader")) pthread_rwlock_rdlock(&table_lock);
  if (is("writer") || is("readers")) pthread_rwlock_wrlock(&table_lock);
  if (is("stream")) puts("text");
  if (is("loader")) dl_iterate_phdr(visit, NULL);
  if (is("barrier")) pthread_barrier_wait(&three);
  if (is("condition") || is("orphan")) serve(argument);
  if (is("spin")) pthread_spin_lock(&spinner);
  if (is("sleeper")) { take(&mesh_lock); meet(); sleep(1000); }
  if (is("timed")) {
    struct timespec limit = {time(NULL) + 1000};
    pthread_mutex_timedlock(&mesh_lock, &limit);
  }
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t thread;
  pthread_mutexattr_t kind;
  struct server *server = calloc(1, sizeof *server);
  const char *flavour = argc > 2 ? argv[2] : "";
  wanted = argv[1];
  pthread_mutexattr_init(&kind);
  if (!strcmp(flavour, "recursive")) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
  if (!strcmp(flavour, "checking")) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_ERRORCHECK);
  if (!strcmp(flavour, "robust")) pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  if (!strcmp(flavour, "inheriting")) pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
  if (!strcmp(flavour, "shared") || is("child")) pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutex_init(&mesh_lock, &kind);
  pthread_mutex_init(&locks[3], &kind);
  pthread_barrier_init(&both, NULL, 2);
  pthread_barrier_init(&three, NULL, 3);
  pthread_spin_init(&spinner, 0);
  sem_init(&ready, 0, 0);

  if (is("posted")) signal(SIGUSR1, post);
  if (is("semaphore") || is("posted")) sem_wait(&ready);
  if (is("once")) initialise();
  if (is("handler")) { signal(SIGUSR1, relock); take(&mesh_lock); raise(SIGUSR1); }
  if (is("child")) {
    pthread_mutex_t *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int taken[2];
    pthread_mutex_init(shared, &kind);
    if (pipe(taken)) return 1;
    if (!fork()) { take(shared); close(taken[1]); sleep(1000); }
    close(taken[1]);
    if (!read(taken[0], &kind, 1)) take(shared);
  }

  if (is("order") || is("join") || is("timed") || is("loader")) take(&mesh_lock);
  if (is("member")) take(&server->queue.lock);
  if (is("reader") || is("writer")) pthread_rwlock_wrlock(&table_lock);
  if (is("readers")) pthread_rwlock_rdlock(&table_lock);
  if (is("stream")) flockfile(stdout);
  if (is("spin")) pthread_spin_lock(&spinner);
  pthread_create(&thread, NULL, other, server);
  if (is("orphan")) pthread_exit(NULL);
  if (is("order")) { meet(); take(&locks[3]); }
  if (is("loader")) { meet(); dl_iterate_phdr(visit, NULL); }
  if (is("sleeper")) { meet(); take(&mesh_lock); }
  if (is("barrier")) pthread_barrier_wait(&three);
  pthread_join(thread, NULL);
  take(&mesh_lock);
}
