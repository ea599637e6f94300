// Healthy habits that a debugger can break. Each mode returns 0 if it is undisturbed.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static char *volatile page;
static sigjmp_buf escape;

static void mend(int signal) { mprotect(page, 4096, PROT_WRITE); }
static void nothing(int signal) {}
static void leave(int signal) { siglongjmp(escape, 1); }

// Any stop would cut one of these calls short. They go on until the agent has had its look.
static int long_read(void) {
  int source = open("/dev/urandom", O_RDONLY), size = 32 << 20;
  char *buffer = malloc(size);
  for (time_t start = time(0); time(0) < start + 4;)
    if (read(source, buffer, size) != size) return 1;
  return 0;
}

static int small_signal_stack(void) {
  char *stack = mmap(0, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(page = stack, 4096, PROT_NONE);
  sigaltstack(&(stack_t){.ss_sp = stack + 4096, .ss_size = 8192}, 0);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = mend, .sa_flags = SA_ONSTACK}, 0);
  page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return *page = 0;
}

static void *allocate(void *unused) {
  volatile char locals[7000];
  locals[0] = 0;
  free(page = malloc(1 << 20));
  return (void *)(long)locals[0];
}

static int small_thread(void) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 16384);
  return pthread_create(&thread, &attributes, allocate, 0) || pthread_join(thread, 0);
}

static int interrupt(void) {
  int ends[2];
  siginterrupt(SIGALRM, 1);
  signal(SIGALRM, nothing);
  ualarm(20000, 20000);
  return pipe(ends) || read(ends[0], ends, 1) != -1 || errno != EINTR || sigset(SIGUSR2, nothing) != SIG_DFL;
}

static int jump_out(void) {
  signal(SIGILL, leave);
  if (!sigsetjmp(escape, 1)) __builtin_trap();
  quick_exit(0);
}

static int blocked(void) {
  volatile double unset = NAN;
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, 0);
  return unset < 1;
}

static int ignored_child(void) {
  int ends[2];
  struct iovec room = {&(char){0}, 1};
  socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
  setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 200000}, sizeof(struct timeval));
  if (!fork()) _exit(usleep(20000));
  if (readv(ends[0], &room, 1) != -1 || errno != EAGAIN) return 1;
  if (!fork()) _exit(usleep(20000));
  if (recvmmsg(ends[0], &(struct mmsghdr){{.msg_iov = &room, .msg_iovlen = 1}}, 1, 0, 0) != -1 || errno != EAGAIN) return 1;
  if (!fork()) _exit(usleep(20000));
  return epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, 200);
}

// As a launcher does. The signal goes to the whole group, so `rankscope` gets it too.
static int group_signal(void) {
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR1);
  sigprocmask(SIG_BLOCK, &wanted, 0);
  kill(0, SIGUSR1);
  return sigwaitinfo(&wanted, 0) != SIGUSR1 || sigtimedwait(&wanted, 0, &(struct timespec){.tv_nsec = 300000000}) != -1;
}

#define TRY(name) if (!strcmp(argv[1], #name)) return name();

int main(int argc, char **argv) {
  TRY(long_read) TRY(small_signal_stack) TRY(small_thread) TRY(interrupt) TRY(jump_out) TRY(blocked) TRY(ignored_child)
  TRY(group_signal)
  return 2;
}
