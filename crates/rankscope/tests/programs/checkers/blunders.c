// Makes the mistakes whose letters are in its argument.
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int table[4], counter;
volatile int ten = 10, sink;
void *volatile lost;

static void *count(void *unused) {
  counter++; // @race
  return unused;
}

static void lose(void) {
  for (int i = 0; i < 3; i++) lost = malloc(100); // @lost
  lost = NULL;
}

static void on_stack(void) {
  int row[10] = {0};
  sink = row[ten]; // @stack
}

int main(int argc, char **argv) {
  const char *what = argv[1];
  if (strchr(what, 'c') && fork()) return wait(NULL) < 0; // The child makes them.
  int *cells = malloc(10 * sizeof *cells); // @allocated
  if (strchr(what, 'u') && cells[3] == 77) puts("77"); // @unset
  for (int i = 0; i < 5 && strchr(what, 'o'); i++) {
    cells[ten] = i; // @overflow
  }
  free(cells); // @freed
  if (strchr(what, 'f')) sink = cells[1]; // @dangling
  if (strchr(what, 'd')) free(cells); // @twice
  if (strchr(what, 'l')) lose();
  if (strchr(what, 'k')) on_stack();
  if (strchr(what, 'g')) table[ten - 6] = 1; // @global
  if (strchr(what, 'w')) sink = INT_MAX - 1 + argc; // @wraps
  if (strchr(what, 'r')) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, count, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
  }
  // AVX-512's vxorps on zmm0.
  if (strchr(what, 'z')) __asm__(".byte 0x62, 0xf1, 0x7c, 0x48, 0x57, 0xc0"); // @wide
  if (strchr(what, 's')) *(int *)lost = ten; // @null
  puts("done");
}
