// Three races that OpenMP programs commonly have.
#include <stdio.h>

enum { N = 64 };
double result[N], shifted[N];

int main(void) {
  double scaled, sum = 0;
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < N; i++) sum += i; // @sum
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < N; i++) {
    scaled = 0.5 * i; // @temporary
    result[i] = i;
  }
#pragma omp parallel num_threads(2)
  {
#pragma omp for nowait
    for (int i = 0; i < N; i++) result[i] = i; // @early
#pragma omp for
    for (int i = 0; i < N; i++) shifted[i] = result[N - 1 - i]; // @late
  }
  printf("%d\n", sum + scaled > 0);
}
