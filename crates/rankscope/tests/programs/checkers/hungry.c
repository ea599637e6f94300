// Takes more memory and time, the higher its rank is.
#include <stdlib.h>

int main(void) {
  int share = atoi(getenv("PMI_RANK")) + 1;
  char *small = malloc(1000);
  char *large = calloc(share, 1 << 20); // @large
  for (int i = 0; i < share * 100000; i++) large[i] += (char)i; // @busy
  free(small);
  free(large);
}
