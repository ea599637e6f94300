// Stands in for the host's part of smooth.cu, which cannot run on the replayed driver.
#include <dlfcn.h>
#include <stdio.h>

__asm__(".section .nv_fatbin, \"a\"\n.balign 8\n.incbin \"" FATBIN "\"\n.text");

int main(int argc, char **argv) {
  void *driver = dlopen(DRIVER, RTLD_NOW);  // @load
  if (!driver) return puts("no driver") < 0;
  if (argc > 2) ((void (*)(void))dlsym(driver, "start_without_context"))();
  int is_debugged = ((int (*)(void))dlsym(driver, "start_driver"))();  // @context
  // With an argument, the debugger is to come late.
  if (is_debugged || argc > 1) ((void (*)(void))dlsym(driver, "wait_for_kernels"))();  // @launched
  printf("debugged from the start: %d\n", is_debugged);
}

// nvcc gives the host a function on each kernel's first and last line.
#line 27 "smooth.cu"
void smooth(void) {
#line 50 "smooth.cu"
}
