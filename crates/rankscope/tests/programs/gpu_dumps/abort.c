// Stands for the host's side of a rank whose kernel failed: the driver aborts it.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
  printf("%d", getpid());
  fflush(stdout);
  abort();
}
