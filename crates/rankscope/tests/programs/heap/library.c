// A tuned kernel, which loads a vector more than it uses.
#include <emmintrin.h>

double library_sum(const double *x, int n) {
  double total = 0;
  for (int i = 0; i < n; i++) {
    volatile __m128d ahead = *(volatile __m128d_u *)(x + i + 1);
    total += x[i];
  }
  return total;
}
