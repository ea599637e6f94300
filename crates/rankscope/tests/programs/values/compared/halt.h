// Stops for good in the middle of a function, without a call, so that all its registers are live.
// It says so on standard output first.
#define HALT()                                                                   \
  __asm__ volatile("mov $1, %%eax; mov $1, %%edi; mov %0, %%rsi; mov $1, %%edx;" \
                   "syscall; 1: mov $34, %%eax; syscall; jmp 1b"                 \
                   :: "r"("!") : "rax", "rdi", "rsi", "rdx", "rcx", "r11", "memory")
#define SEPARATE __attribute__((noinline))
