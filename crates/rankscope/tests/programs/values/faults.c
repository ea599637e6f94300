// Faults in the way that its argument names.
#include <stdio.h>
#include <stdlib.h>

struct tile { int width; double *halo; struct tile *next; };
static int table[4][8];
volatile long far = 1 << 28;

__attribute__((noinline)) static double null_member(struct tile *t, struct tile *spare) {
  double weight = spare && spare->width ? 0 : t->next->halo[2]; // @null
  return weight;
}

static int unassigned(int count) {
  int assigned, forgotten, in_loop, by_address;
  assigned = count;
  sscanf("4", "%d", &by_address);
  for (int i = 0; i < 2; i++) {
    if (i == 1) *(volatile int *)0 = assigned + forgotten + in_loop + by_address; // @unassigned
    in_loop = i;
  }
  return forgotten = 1;
}

int main(int argc, char **argv) {
  struct tile last = {2}, first = {1, NULL, &last};
  long row = far;
  double *block = malloc(100000 * sizeof *block);
  switch (argv[1][0]) {
    case 'n': return null_member(&first, argc > 5 ? &last : NULL);
    case 'u': return unassigned(argc);
    case 'i': return table[row][argc]; // @index
    case 'h': return block[row * 4096]; // @heap
  }
}
