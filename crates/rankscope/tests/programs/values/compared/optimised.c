// At -O2: entry values, pieces, implicit pointers, inlined calls, tail calls and vector registers.
#include <stdlib.h>

#include "halt.h"

struct span { long first, last; };
struct mixed { int count; float weight; double total; };
volatile long sink;
volatile double real_sink;

static inline double blend(const double *a, const struct span *span, double b, float c) {
  double mean = (*a + b) / 2, product = *a * c;
  int width = span->last - span->first, doubled = 2 * width + 1, quarter = width >> 2;
  HALT();
  return mean * product + width + b + c;
}

SEPARATE double innermost(double x, float y, struct span span, struct mixed mixed, int unused) {
  double scaled = x * mixed.total;
  struct span shifted = {span.first - 7, span.last * 3};
  return blend(&scaled, &shifted, x, y) + mixed.count + mixed.weight;
}

SEPARATE double forgets(int lost, long also_lost, double real_lost, const int *behind) {
  long derived = also_lost * 3 - lost;
  unsigned char narrow = lost;
  sink = lost + also_lost + *behind;
  real_sink = innermost(real_lost + 1, sink, (struct span){sink, sink + 9}, (struct mixed){sink, 0.25f, real_sink + 3}, 99);
  return real_sink + 1;
}

SEPARATE double jumped_to(int changed, long kept) {
  int behind = changed;
  sink = kept;
  return forgets(-17, kept, 2.5, &behind) + kept;
}

SEPARATE double jumps(int original, long kept) { return jumped_to(original + sink + 1, kept); }

SEPARATE static double recurse(int depth, long total, int dropped) {
  const int limit = 2;
  const double rate = 0.75;
  if (depth == limit) return jumps(41, total) * rate + sink;
  double below = recurse(depth + 1, total + rand() % 100, dropped);
  sink = depth;
  return below + total;
}

int main(int argc, char **argv) {
  long total = 0;
  for (int step = 0; step < 5 + argc; step++) {
    total += step * step;
    if (step == 4) real_sink = recurse(argc - 1, total, argc + 6);
  }
  return total + (argv[0] == NULL);
}
