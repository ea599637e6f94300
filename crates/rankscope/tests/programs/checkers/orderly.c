// Uses each of OpenMP's ways to synchronise, and has no race.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 48 };
long a[N], b[N], total, visits, named, locked, tried, chain, flag, own;
long double wide;
#pragma omp threadprivate(own)

static long fibonacci(int n) {
  long x, y;
  if (n < 2) return n;
#pragma omp task shared(x)
  x = fibonacci(n - 1);
#pragma omp task shared(y)
  y = fibonacci(n - 2);
#pragma omp taskwait
  return x + y;
}

static void loops(void) {
  for (int step = 0; step < 3; step++) {
#pragma omp for
    for (int i = 0; i < N; i++) a[i] = i + b[N - 1 - i];
#pragma omp for schedule(dynamic) reduction(+ : total)
    for (int i = 0; i < N; i++) total += b[i] = a[N - 1 - i];
  }
#pragma omp for ordered schedule(static, 1)
  for (int i = 0; i < 8; i++) {
#pragma omp ordered
    chain = 2 * chain + i;
  }
#pragma omp sections
  {
#pragma omp section
    a[0] = b[1];
#pragma omp section
    a[1] = b[0];
  }
}

static void locks(omp_lock_t *lock) {
#pragma omp critical
  visits++;
#pragma omp critical(other)
  named++;
#pragma omp atomic
  flag++;
#pragma omp barrier
#pragma omp atomic write
  flag = 7;
  omp_set_lock(lock);
  locked++;
  omp_unset_lock(lock);
  while (!omp_test_lock(lock)) {}
  locked++;
  omp_unset_lock(lock);
#pragma omp barrier
}

static void tasks(void) {
  int *shared;
#pragma omp single copyprivate(shared)
  {
    shared = malloc(sizeof *shared);
    *shared = 5;
  }
  own += *shared;
#pragma omp barrier
#pragma omp single
  {
    free(shared);
    total += fibonacci(6);
#pragma omp task depend(out : a[0])
    a[0]++;
#pragma omp task depend(in : a[0])
    b[0] = a[0];
#pragma omp taskwait
#pragma omp taskloop grainsize(8)
    for (int i = 0; i < N; i++) a[i] += b[i];
#pragma omp taskgroup
    for (int i = 0; i < 4; i++) {
#pragma omp task firstprivate(i)
      b[i] = a[i + 1];
    }
    total += b[2];
#pragma omp task
    tried++;
  }
#pragma omp master
  total += tried;
#pragma omp barrier
#pragma omp single nowait
#pragma omp task
  tried++;
}

int main(void) {
  omp_lock_t lock;
  omp_init_lock(&lock);
  omp_set_max_active_levels(2);
  own = 1;
#pragma omp parallel num_threads(3) copyin(own)
  {
    loops();
    locks(&lock);
    tasks();
  }
  long last = 0;
#pragma omp parallel for num_threads(5) schedule(guided) lastprivate(last) reduction(max : wide)
  for (int i = 0; i < N; i++) {
    last = b[i] = a[i] + tried;
    if (a[i] > wide) wide = a[i];
  }
#pragma omp parallel for num_threads(2)
  for (int half = 0; half < 2; half++) {
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < N / 2; i++) a[half * N / 2 + i] = b[i];
  }
  printf("%ld %ld %ld %ld %ld %ld %ld %.0Lf\n", total, visits, named, locked, chain, last, a[N - 1], wide);
}
