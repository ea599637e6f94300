// Each thread does something that a stop or a lost signal would disturb, and checks the result.
// It runs until the file `stop` exists.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "disturbed: %s, errno %d\n", #condition, errno), _exit(1)

static char sent[4 << 20], received[4 << 20];
static int pipe_ends[2], sockets[2], full_pipe[2];
static atomic_long signals_sent, signals_received;
static atomic_int done;
static pthread_t computer;

static void *write_pipe(void *unused) {
  for (;;) CHECK(write(pipe_ends[1], sent, sizeof sent) == sizeof sent);
}

static void *read_pipe(void *unused) {
  static char piece[1 << 16];
  for (;;) {
    CHECK(read(pipe_ends[0], piece, sizeof piece) > 0);
    CHECK(usleep(500) == 0);
  }
}

static void *write_for_ever(void *unused) {
  CHECK(write(full_pipe[1], sent, sizeof sent) == sizeof sent); // @full
  return unused;
}

static void *send_all(void *unused) {
  for (;;) {
    CHECK(send(sockets[0], sent, sizeof sent / 2, 0) == sizeof sent / 2);
    CHECK(usleep(50000) == 0);
  }
}

static void *receive_all(void *unused) {
  for (;;) CHECK(recv(sockets[1], received, sizeof received, MSG_WAITALL) == sizeof received);
}

static void *wait_for_events(void *unused) {
  struct epoll_event event;
  for (int events = epoll_create1(0);;) CHECK(epoll_wait(events, &event, 1, 200) == 0);
}

static void *wait_for_signal(void *unused) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR2);
  for (;;) CHECK(sigtimedwait(&set, NULL, &(struct timespec){0, 200000000}) < 0 && errno == EAGAIN);
}

static void count_signal(int number) { signals_received++; }

static void *compute(void *unused) {
  for (;;) {
    volatile double sum = 0;
    for (int term = 1; term <= 100000; term++) sum += term; // @computes
    CHECK(sum == 5000050000.0);
  }
}

static void *send_signals(void *unused) {
  while (!done) {
    if (pthread_sigqueue(computer, SIGRTMIN, (union sigval){0}) == 0) signals_sent++;
    CHECK(usleep(200) == 0);
  }
  return unused;
}

int main(void) {
  void *(*tasks[])(void *) = {write_pipe,  read_pipe,       write_for_ever, send_all,
                              receive_all, wait_for_events, wait_for_signal};
  pthread_t thread;
  signal(SIGRTMIN, count_signal);
  CHECK(!pipe(pipe_ends) && !pipe(full_pipe) && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
  for (int index = 0; index < 7; index++) pthread_create(&thread, NULL, tasks[index], NULL);
  pthread_create(&computer, NULL, compute, NULL);
  pthread_create(&thread, NULL, send_signals, NULL);
  fclose(fopen("ready", "w"));
  while (access("stop", F_OK)) CHECK(usleep(100000) == 0);
  done = 1;
  pthread_join(thread, NULL);
  for (int tries = 0; tries < 600 && signals_received != signals_sent; tries++) usleep(100000);
  CHECK(signals_received == signals_sent);
  puts("undisturbed");
}
