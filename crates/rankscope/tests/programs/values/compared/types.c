#include <complex.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "halt.h"

enum colour { RED = -1, GREEN = 5, BLUE };
struct flags { unsigned low : 3; int middle : 7; uint64_t wide : 40; bool set : 1; enum colour colour : 4; };
struct __attribute__((packed)) tight { char tag; int value : 20; double weight; };
union pun { float real; uint32_t bits; unsigned char bytes[4]; };
struct node { int id; struct node *next; struct { short x, y; }; union pun pun; double cell[2][3]; };
struct message { int length; short data[]; };
typedef double quad __attribute__((vector_size(16)));

static _Thread_local long calls = 3;
_Thread_local struct node local_node = {.id = 11};
static const int primes[] = {2, 3, 5, 7};
long double precise = 1.25L;
volatile double sink;

SEPARATE static double leaf(int n, int m, double grid[n][m], struct flags flags, struct tight *tight) {
  static int visits = 40;
  float scratch[n];
  for (int i = 0; i < n; i++) scratch[i] = grid[i][m - 1] + visits++;
  double complex z = grid[1][1] + grid[0][2] * I;
  float complex w = scratch[0] - 2.0f * I;
  long double extended = precise * n;
  __int128 huge = (__int128)n << 80;
  signed char small = -n;
  unsigned long long large = ~0ull - m;
  quad pair = {grid[0][1], grid[1][0]};
  sink = scratch[rand() % n];
  HALT();
  return creal(z) * cimag(z) + crealf(w) + extended + (huge >> m) + small + large + flags.middle + tight->value +
         scratch[m % n] + pair[0] * pair[1];
}

SEPARATE double middle(struct node *list, int n) {
  double grid[n][n + 1];
  for (int i = 0; i < n; i++)
    for (int j = 0; j <= n; j++) grid[i][j] = 10 * i + j + 0.5;
  struct flags flags = {5, -n, 0x123456789aull, true, RED};
  struct tight tight = {'t', -77777, 0.1};
  struct message *message = malloc(sizeof *message + 4);
  *message = (struct message){2};
  double (*action)(int, int, double[*][*], struct flags, struct tight *) = leaf;
  calls += n;
  {
    int n = list->id + primes[list->id % 4];
    local_node.next = list;
    sink = action(3, 4, grid, flags, &tight) + n + message->length;
  }
  return sink + calls;
}

int main(int argc, char **argv) {
  struct node last = {2, NULL, {-3, 4}, {1.5f}, {{1, 2, 3}, {4, 5, 6}}}, first = {argc, &last};
  const char *name = argv[0];
  enum colour colour = argc > 1 ? GREEN : BLUE;
  return middle(&first, argc + 2) + colour + *name;
}
