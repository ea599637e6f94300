// Only a worker thread faults, inside a parallel region.
#include <omp.h>

int *volatile nowhere;

__attribute__((noinline)) void relax(void) {
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 1) *nowhere = 1; // @here
}

int main(void) {
  relax();
  return 0;
}
