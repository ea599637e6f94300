// One fault for each word on the command line.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FAULT(name) __attribute__((noinline)) static void name(void)

int *volatile nowhere;
volatile long zero, sink;
volatile double minus_one = -1, real_sink;
const int table[4] = {1, 2, 3, 4};
double field[1000];

FAULT(null) { *nowhere = 1; } // @null
FAULT(wild) {
  memcpy((void *)&nowhere, "overflow", 8);
  sink = *nowhere; // @wild
}
FAULT(read_only) {
  nowhere = (int *)table;
  *nowhere = 0; // @read_only
}
FAULT(past_block) {
  volatile char *block = malloc(1 << 20); // @allocated
  munmap((void *)(((long)block + (1 << 20) + 4095) & -4096), 4096);
  for (long i = 0;; i++) sink += block[i]; // @past_block
}
FAULT(past_array) {
  for (long i = 0;; i++) sink += ((volatile double *)field)[i]; // @past_array
}
#ifdef __x86_64__
FAULT(misaligned) {
  __asm__ volatile("movaps (%0), %%xmm0" : : "r"((char *)field + 4) : "xmm0"); // @misaligned
}
FAULT(other_cpu) { __asm__ volatile(".byte 0x8f, 0xe8, 0x78, 0xc2, 0xc0, 0x07"); } // @other_cpu
#else
FAULT(misaligned) {}
FAULT(other_cpu) {}
#endif
FAULT(null_call) {
  ((void (*)(void))nowhere)(); // @null_call
  sink++;
}
FAULT(smash) {
  char name[16];
  memset(name, 'A', 200 + zero);
  sink = name[zero];
} // @smash
FAULT(smash_with_zeros) {
  char name[16];
  memset(name, 0, 200 + zero); // @smash_with_zeros
  sink = name[zero];
}
static long odd(long n);
__attribute__((noinline)) static long even(long n) { return n < 0 ? 0 : odd(n + 1) ^ sink; }
__attribute__((noinline)) static long odd(long n) { return n < 0 ? 1 : even(n + 1) ^ sink; }
FAULT(recursion) { sink = even(zero); }
FAULT(big_frame) {
  volatile char work[(64 << 20) + zero];
  work[0] = 1; // @big_frame
  sink = work[zero];
}
static void *recurse_in_thread(void *unused) { return (void *)even(zero); }
FAULT(thread_recursion) {
  pthread_t thread;
  pthread_create(&thread, 0, recurse_in_thread, 0);
  pthread_join(thread, 0);
}
FAULT(short_file) {
  int file = open("restart.bin", O_RDWR | O_CREAT, 0600);
  sink = ftruncate(file, 100);
  sink = ((volatile char *)mmap(0, 1 << 20, PROT_READ, MAP_SHARED, file, 0))[50000]; // @short_file
}
FAULT(full_shm) {
  int file = open("/dev/shm/window", O_RDWR | O_CREAT, 0600);
  sink = ftruncate(file, 8 << 20);
  memset(mmap(0, 8 << 20, PROT_WRITE, MAP_SHARED, file, 0), 1, 8 << 20); // @full_shm
  sink++;
}
FAULT(divide) { sink = 1200 / zero; } // @divide
FAULT(divide_smallest) { sink = (LONG_MIN + zero) / (zero - 1); } // @divide_smallest
FAULT(trap) { __builtin_trap(); } // @trap
FAULT(assertion) { assert(zero > 2); } // @assertion
FAULT(double_free) {
  nowhere = malloc(64);
  free(nowhere);
  free(nowhere); // @double_free
  sink++;
}
FAULT(no_memory) {
  nowhere = malloc((1L << 50) + zero); // @failed
  *nowhere = 1; // @no_memory
}
FAULT(gives_up) { exit(3); } // @gives_up
FAULT(bad_logarithm) { real_sink = log(minus_one); } // @bad_logarithm
FAULT(infinity) { real_sink = minus_one / zero; } // @infinity
static void leave(int signal) { _exit(0); }
FAULT(hidden) {
  signal(SIGSEGV, leave);
  *nowhere = 2; // @hidden
}
static void fault_again(int signal) { nowhere[1] = 3; }
FAULT(handler_faults) {
  signal(SIGSEGV, fault_again);
  *nowhere = 4; // @handler_faults
}
static void fail_in_handler(int signal) { *nowhere = 5; } // @in_handler
FAULT(in_handler) {
  signal(SIGUSR1, fail_in_handler);
  raise(SIGUSR1); // @raised
  sink++;
}
static void ignore(int signal) {}
FAULT(abort_handled) {
  signal(SIGABRT, ignore);
  raise(SIGABRT);
  abort(); // @abort_handled
}
FAULT(broken_pipe) {
  int ends[2];
  sink = pipe(ends);
  close(ends[0]);
  sink = write(ends[1], "x", 1); // @broken_pipe
}

#define TRY(name) if (!strcmp(argv[1], #name)) name();

int main(int argc, char **argv) {
  TRY(null) TRY(wild) TRY(read_only) TRY(past_block) TRY(past_array) TRY(misaligned) TRY(null_call)
  TRY(smash) TRY(smash_with_zeros) TRY(recursion) TRY(big_frame) TRY(thread_recursion) TRY(short_file)
  TRY(full_shm) TRY(divide) TRY(divide_smallest) TRY(other_cpu) TRY(trap) TRY(assertion) TRY(double_free)
  TRY(no_memory) TRY(gives_up) TRY(bad_logarithm) TRY(infinity) TRY(hidden) TRY(handler_faults)
  TRY(in_handler) TRY(abort_handled) TRY(broken_pipe)
  return !strcmp(argv[1], "returns") ? 4 : 0;
}
