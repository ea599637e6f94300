// Prints what dlsym answers. With -DLAYER it is a library that wraps `layers`, and a function of the driver's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#ifdef LAYER
int layers(void) {
  int (*next)(void) = dlsym(RTLD_NEXT, "layers");
  return LAYER + (next ? 10 * next() : 0);
}

#if LAYER == 2
int cuInit(unsigned flags) {
  int (*own)(unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
  puts("wrapped");
  return own(flags);
}
#endif
#else
int layers(void);

int main(int count, char **words) {
  printf("layers %d\n", layers());
  void *handles[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(0, RTLD_NOW), dlopen("libm.so.6", RTLD_NOW)};
  for (int i = 0; i < 4; i++) {
    void *missing = dlsym(handles[i], "cuLaunchKernel");
    printf("%d %d", missing != 0, dlerror() != 0);
    void *present = dlsym(handles[i], "cuserid");
    printf(" %d %d\n", present != 0, dlerror() != 0);
  }
  int (*start)(unsigned) = dlsym(RTLD_DEFAULT, "cuInit");
  printf("started %d\n", start(0));
}
#endif
