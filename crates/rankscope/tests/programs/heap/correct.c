// Correct programs that are hard on an allocator.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic(size_t *) shared[512];
static atomic_int is_over;
void *volatile closed, *volatile chain;

// Blocks of all sizes pass between threads. Each has its size in its first word, and a mark in its last byte.
static void churn_once(unsigned *seed) {
  size_t size = 9 + rand_r(seed) % (16 << rand_r(seed) % 15), alignment = 8 << rand_r(seed) % 11;
  size_t *block = atomic_exchange(&shared[rand_r(seed) % 512], NULL), before = block ? *block : 0;
  assert(!block || ((char *)block)[before - 1] == 77);
  switch (rand_r(seed) % 4) {
  case 0:
    block = realloc(block, size);
    assert(!before || (*block == before && (size < before || ((char *)block)[before - 1] == 77)));
    break;
  case 1:
    free(block);
    block = calloc(1, size);
    assert(!*(char *)block && !memcmp(block, (char *)block + 1, size - 1));
    break;
  case 2:
    free(block);
    assert(posix_memalign((void **)&block, alignment, size) == 0 && (uintptr_t)block % alignment == 0);
    break;
  default:
    free(block);
    block = malloc(size);
  }
  assert((uintptr_t)block % 16 == 0 && malloc_usable_size(block) >= size);
  memset(block, 77, malloc_usable_size(block));
  *block = size;
  free(atomic_exchange(&shared[rand_r(seed) % 512], block));
}

static void *churn(void *number) {
  for (unsigned seed = (uintptr_t)number; !is_over;) churn_once(&seed);
  return NULL;
}

static void forks(void) {
  pthread_t threads[3];
  for (uintptr_t i = 0; i < 3; i++) pthread_create(&threads[i], NULL, churn, (void *)i);
  for (unsigned i = 0, seed = 99; i < 30; i++) {
    int status;
    if (fork() == 0) {
      for (int j = 0; j < 200; j++) churn_once(&seed);
      exit(0);
    }
    assert(wait(&status) > 0 && status == 0);
  }
  is_over = 1;
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

// Its block is known only to a register when the program ends.
static void *spin(void *unused) {
  uintptr_t hidden = ~(uintptr_t)malloc(100);
  __asm__ volatile("not %0; movl $1, (%1); 1: jmp 1b" : "+r"(hidden) : "r"(&is_over));
  return unused;
}

static void mend(int number) { mprotect(closed, 4096, PROT_READ | PROT_WRITE); }

static void mend_a_fault_on_a_small_stack(void) {
  char *pages = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(closed = pages, 4096, PROT_NONE);
  sigaltstack(&(stack_t){.ss_sp = pages + 4096, .ss_size = 8192}, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = mend, .sa_flags = SA_ONSTACK | SA_RESETHAND}, NULL);
  *(volatile char *)pages = 0;
}

static void corners(void) {
  mend_a_fault_on_a_small_stack();
  assert((closed = aligned_alloc(1 << 30, 4096)) && (uintptr_t)closed % (1 << 30) == 0);
  free(closed);
  volatile size_t huge = SIZE_MAX / 2;
  assert(!malloc(huge) && errno == ENOMEM && !calloc(huge, 4));
  char *text = NULL;
  for (size_t length = 1; length <= 2000000; length++) (text = realloc(text, length))[length - 1] = length;
  for (size_t length = 1; length <= 2000000; length++) assert(text[length - 1] == (char)length);
  assert(!realloc(text, huge));
  free(text);
  for (int i = 0; i < 40; i++) free(closed = malloc(100 << 20));
  free(closed = malloc(0));
  mprotect(closed = valloc(8192), 4096, PROT_NONE);
  // A library that is bound to the C library's own `free`.
  void (*release)(void *) = dlsym(dlopen("./deep.so", RTLD_NOW | RTLD_DEEPBIND), "release");
  release(malloc(40));
  void **mapped = mmap(NULL, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  mapped[1 << 20] = malloc(40);
  pthread_t thread;
  pthread_create(&thread, NULL, spin, NULL);
  while (!is_over) usleep(1000);
}

// The program must still have mappings of its own.
static void many(long count) {
  for (long i = 0; i < count; i++) {
    void **link = malloc(i % 50 == 0 && i < 1000000 ? 20000 : 8 + i % 40);
    *link = chain;
    chain = link;
  }
  for (int i = 0; i < 10000; i++)
    assert(mmap(NULL, 4096, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

int main(int argc, char **argv) {
  if (argv[1][0] == 'f') forks();
  if (argv[1][0] == 'c') corners();
  if (argv[1][0] == 'm') many(atol(argv[2]));
  puts("done");
}
