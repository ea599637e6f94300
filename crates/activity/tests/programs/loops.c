// Loops that never end, inside and around loops that do.
#include <string.h>
#include <unistd.h>

static double grid[2000];
static volatile double floor_of_error = 0.25;

__attribute__((noinline)) static double relax(double *values, int count) {
  for (int pass = 0; pass < 20; pass++)
    for (int i = 1; i < count; i++)
      values[i] = (values[i - 1] + values[i]) / 2;
  return floor_of_error;
}

static void solve(double tolerance) {
  volatile long sweeps = 0;
  double error = 1;
  while (error > tolerance) { // @solve
    error = relax(grid, 2000);
    sweeps++;
  }
}

static void nested(void) {
  while (floor_of_error > 0) { // @nested
    for (int i = 1; i < 2000; i++)
      for (int j = 1; j < 2000; j++)
        grid[i] += grid[j] / 3;
  }
}

static void await_file(const char *name, int pause) {
  volatile int tries = 0;
  while (access(name, F_OK)) { // @await
    tries++;
    usleep(pause);
  }
}

struct node { struct node *next; int key; };

static int find(struct node *node, int key) {
  int hops = 0;
  while (node && node->key != key) { // @ring
    node = node->next;
    hops++;
  }
  return hops;
}

int main(int argc, char **argv) {
  struct node ring[] = {{&ring[1], argc}, {&ring[0], 3}}, *volatile first = ring;
  for (int step = 0; step < 10; step++) {
    if (step < 3) continue;
    if (!strcmp(argv[1], "solve")) solve(argc * 1e-9);
    if (!strcmp(argv[1], "nested")) nested();
    if (!strcmp(argv[1], "await")) await_file("go", 20000);
    if (!strcmp(argv[1], "slow")) await_file("go", 600000000);
    if (!strcmp(argv[1], "ring")) return find(first, argc + 5);
  }
}
