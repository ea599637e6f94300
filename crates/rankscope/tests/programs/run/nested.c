// A fault two inlined calls deep, below a real call.
struct tile { double *halo; int width; };
struct tile tile = {0, 64};
volatile int steps;
#ifdef HUGE_ARRAYS
static volatile double grid[3L << 27];
#endif

static inline __attribute__((always_inline)) void store(double *cell, double value) {
  *(volatile double *)cell = value; // @store
}

static inline __attribute__((always_inline)) void fill(struct tile *t, double value) {
  for (int i = 0; i < t->width; i++) store(t->halo + i, value); // @fill
}

__attribute__((noinline)) void advance(struct tile *t) {
  fill(t, steps); // @advance
  steps++;
}

int main(void) {
#ifdef HUGE_ARRAYS
  grid[(3L << 27) - 1] = 1;
#endif
  advance(&tile); // @main
  return steps;
}
