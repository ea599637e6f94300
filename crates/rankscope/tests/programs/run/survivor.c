// A healthy program that prints all it can see of signals, descriptors and its children.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char *page, *main_frame;
static sigjmp_buf escape;
static volatile int faults, on_own_stack;

static void mend(int signal, siginfo_t *info, void *context) {
  // More than an alternate stack would have room for.
  volatile char room[1 << 20];
  room[0] = 1;
  on_own_stack = main_frame - (char *)room < (2 << 20) && main_frame > (char *)room;
  faults += info->si_addr == page;
  mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

static void jump_out(int signal) { siglongjmp(escape, 1); }
static void count(int signal) { faults++; }
static void *leave_thread(void *result) { pthread_exit(result); }
static void *sleep_for_ever(void *unused) { for (;;) pause(); }

static void show_actions(void) {
  for (int number = 1; number < 32; number++) {
    struct sigaction action;
    sigaction(number, 0, &action);
    int kind = action.sa_handler == SIG_DFL ? 0 : action.sa_handler == SIG_IGN ? 1 : 2;
    printf("%d:%x ", kind, action.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_RESTART | SA_NODEFER));
  }
  sigset_t mask;
  stack_t stack;
  sigprocmask(SIG_BLOCK, 0, &mask);
  sigaltstack(0, &stack);
  printf("mask %lx, stack %d\n", *(unsigned long *)&mask, stack.ss_flags);
}

int main(void) {
  char line[64];
  printf("errno %d\n", errno);
  main_frame = line;
  show_actions();
  DIR *descriptors = opendir("/proc/self/fd");
  for (struct dirent *entry; (entry = readdir(descriptors));) printf("%s ", entry->d_name);
  printf("\nchildren: %d\n", waitpid(-1, 0, WNOHANG));
  printf("input: %s", fgets(line, sizeof line, stdin) ?: "none\n");

  page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = mend, .sa_flags = SA_SIGINFO}, 0);
  volatile double third = 1.0 / 3;
  double sum = 0;
  for (int i = 0; i < 200; i++) {
    sum += third;
    *(volatile char *)page = 1;
    mprotect(page, 4096, PROT_NONE);
  }
  printf("%d faults, own stack %d, sum %.17g\n", faults, on_own_stack, sum);
  signal(SIGSEGV, jump_out);
  if (!sigsetjmp(escape, 1)) *(volatile char *)page = 2;
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESETHAND}, 0);
  raise(SIGUSR1);
  signal(SIGABRT, count);
  raise(SIGABRT);
  show_actions();

  pthread_t thread;
  void *result;
  pthread_create(&thread, 0, leave_thread, (void *)7);
  pthread_join(thread, &result);
  printf("%d signals, thread gave %ld\n", faults, (long)result);
  pthread_create(&thread, 0, sleep_for_ever, 0);
  pthread_cancel(thread);
  pthread_join(thread, &result);

  int status;
  fflush(stdout);
  if (!fork()) signal(SIGSEGV, SIG_DFL), *(volatile char *)page = 3;
  wait(&status);
  printf("child %d, shell %d\n", status, system("exit 3"));
  // Long enough for the agent to look at us, which must not cut the call short.
  printf("epoll %d\n", epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, 2500));
  return 0;
}
