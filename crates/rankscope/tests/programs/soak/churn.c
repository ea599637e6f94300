/* Starts and ends threads and children of every kind, and checks all that they compute, until `stop` exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

long total;
static long sent, received;

static void require(int holds, const char *what) {
  if (holds) return;
  printf("wrong: %s\n", what);
  exit(1);
}

__attribute__((noinline)) long square(long n) {
  long result = n * n; // @square
  __atomic_add_fetch(&total, 1, __ATOMIC_RELAXED);
  return result;
}

static void *compute(void *argument) {
  long sum = 0;
  for (long i = 1; i <= 10; i++) sum += square(i);
  return (void *)(sum + (long)argument);
}

static void await(pid_t child, int expected, const char *what) {
  int status;
  require(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == expected, what);
}

static void count(int signal) { __atomic_add_fetch(&received, signal > 0, __ATOMIC_RELAXED); }

static void *threads(void *unused) {
  while (access("stop", F_OK)) {
    pthread_t team[3];
    void *result;
    for (long i = 0; i < 3; i++) require(!pthread_create(&team[i], NULL, compute, (void *)i), "a thread's start");
    for (long i = 0; i < 3; i++) require(!pthread_join(team[i], &result) && (long)result == 385 + i, "a thread's sum");
    require(!pthread_kill(pthread_self(), SIGRTMIN) && ++sent == received, "a signal");
    usleep(300);
  }
  return unused;
}

static void *sleeper(void *unused) {
  struct epoll_event event;
  /* Under any tracer the kernel wakes a thread even for an ignored signal, which another may then take. */
  sigset_t ignored;
  sigemptyset(&ignored);
  sigaddset(&ignored, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &ignored, NULL);
  for (int poller = epoll_create1(0); access("stop", F_OK);) require(epoll_wait(poller, &event, 1, 20) == 0, "a wait");
  return unused;
}

int main(void) {
  sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, NULL);
  pthread_t others[2];
  pthread_create(&others[0], NULL, threads, NULL);
  pthread_create(&others[1], NULL, sleeper, NULL);
  int beats = open("beats", O_WRONLY | O_CREAT | O_APPEND, 0600);
  while (access("stop", F_OK)) {
    pid_t child = fork();
    if (child == 0) _exit(square(3));
    await(child, 9, "a child of fork");
    if ((child = vfork()) == 0) _exit(square(4));
    await(child, 16, "a child of vfork");
    require(!posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ), "a spawn");
    await(child, 0, "a spawned child");
    void *library = dlopen("libm.so.6", RTLD_NOW);
    require(((double (*)(double))dlsym(library, "cbrt"))(8) == 2 && !dlclose(library), "a library");
    require(write(beats, ".", 1) == 1, "a write");
    usleep(1000);
  }
  for (int i = 0; i < 2; i++) pthread_join(others[i], NULL);
  puts("right");
  return 0;
}
