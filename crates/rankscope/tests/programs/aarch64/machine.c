// What the debugger must get right in aarch64's own way.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct point { double x, y, z; };
struct pair { int first; long second; };
struct wide { long words[5]; };

long total, counter;
__thread int own = 41;
long double precise = 1.25L;
pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
pthread_barrier_t both;
jmp_buf back;

APART struct point scaled(struct point p, float by) { return (struct point){p.x * by, p.y * by, p.z * by}; }
APART struct pair swapped(struct pair p) { return (struct pair){p.second, p.first}; }
APART struct wide raised(struct wide w, long by) {
  for (int i = 0; i < 5; i++) w.words[i] += by;
  return w;
}
APART long many(int a, int b, int c, int d, int e, int f, int g, int h, char i, long j) { return a + h + 10 * i + 100 * j; }
APART long double doubled(long double x) { return 2 * x; }
APART long square(long n) {
  long result = n * n; // @square
  return result;
}
APART void leave(void) { longjmp(back, 1); }

struct point origin = {1, 2, 3};
struct pair couple = {4, 5};
struct wide row = {{1, 2, 3, 4, 5}};

APART void steps(void) {
  long sum = 0; // @first
  for (long i = 1; i <= 4; i++) {
    sum += square(i); // @call
    total = sum; // @store
  }
  struct point p = scaled(origin, 2); // @after
  if (!setjmp(back))
    leave(); // @leave
  printf("%ld %g\n", sum, p.z); // @print
}

// The loop of an exclusive load and store, as compilers write it for Armv8.0.
APART void count(void) {
  long value, failed;
  __asm__ volatile("1: ldxr %0, %2; add %0, %0, #1; stxr %w1, %0, %2; cbnz %w1, 1b" : "=&r"(value), "=&r"(failed), "+Q"(counter));
}

// Each kind of instruction that depends on its address, at a label.
APART long branches(long n) {
  long result;
  __asm__ volatile("mov %0, #0\n"
                   ".globl at_cbz; at_cbz: cbz %1, 1f; add %0, %0, #1\n"
                   "1: .globl at_tbnz; at_tbnz: tbnz %1, #1, 2f; add %0, %0, #10\n"
                   "2: cmp %1, #2; .globl at_blt; at_blt: b.lt 3f; add %0, %0, #100\n"
                   "3: .globl at_adrp; at_adrp: adrp x9, couple; ldr w9, [x9, :lo12:couple]; add %0, %0, x9\n"
                   ".globl at_ldr; at_ldr: ldr x9, 4f; add %0, %0, x9; b 5f; 4: .quad 1000; 5:\n"
                   ".type at_cbz, %%function; .type at_tbnz, %%function; .type at_blt, %%function\n"
                   ".type at_adrp, %%function; .type at_ldr, %%function"
                   : "=&r"(result) : "r"(n) : "x9", "cc");
  return result;
}

// A breakpoint and a call come between the filling of an SVE register and its use.
APART long lanes(void) {
  long result;
  __asm__ volatile(".arch_extension sve; ptrue p0.d; dup z0.d, #1\n"
                   ".globl at_sum; .type at_sum, %%function; at_sum: uaddv d0, p0, z0.d\n"
                   "fmov x9, d0; cntd x10; sub %0, x10, x9" : "=r"(result) : : "x9", "x10", "v0");
  return result;
}

APART void store_vector(void) {
  __asm__ volatile(".arch_extension sve; ptrue p0.d; mov x9, #8; st1d z0.d, p0, [x9]" : : : "x9"); // @vector
}

APART void fail(void) { *(volatile int *)0 = 1; }
APART double keeps(double residual) {
  fail(); // @keeps
  return residual * residual;
}

static char *page;
static void mend(int signal) { mprotect(page, getpagesize(), PROT_READ | PROT_WRITE); }

// The probe moves the signal's frame, which with wide SVE registers has a part outside the context.
APART void mended(void) {
  signal(SIGSEGV, mend);
  page = mmap(0, getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  __asm__ volatile(".arch_extension sve; ptrue p0.b; dup z0.b, #7; st1b z0.b, p0, [%0]" : : "r"(page) : "v0", "memory");
  printf("%d\n", page[15]);
}

APART void *cross(void *which) {
  pthread_mutex_lock(&locks[(long)which]);
  pthread_barrier_wait(&both);
  pthread_mutex_lock(&locks[1 - (long)which]); // @cross
  return which;
}

APART void waits(void) {
  struct epoll_event event = {.events = EPOLLIN};
  int poller = epoll_create1(0);
  epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
  puts("ready");
  fflush(stdout);
  printf("%d\n", epoll_wait(poller, &event, 1, -1)); // @waits
}

int main(int argc, char **argv) {
  pthread_t thread;
  const char *what = argv[1];
  own++;
  if (!strcmp(what, "steps")) steps();
  if (!strcmp(what, "count")) count(), count();
  if (!strcmp(what, "branches")) printf("%ld %ld %ld\n", branches(0), branches(1), branches(2));
  if (!strcmp(what, "lanes")) printf("%ld lanes lost\n", lanes());
  if (!strcmp(what, "vector")) store_vector();
  if (!strcmp(what, "keeps")) keeps(argc + 0.5);
  if (!strcmp(what, "mended")) mended();
  if (!strcmp(what, "library")) ((void (*)(void))dlsym(dlopen("./library.so", RTLD_NOW), "count_call"))();
  if (!strcmp(what, "orphan")) waits(), steps();
  if (!strcmp(what, "waits")) waits();
  if (!strcmp(what, "cross")) {
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&thread, 0, cross, (void *)1);
    cross(0);
  }
  return 0;
}
