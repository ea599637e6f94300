/* An OpenMP region with a barrier in it. */
#include <omp.h>
#include <stdio.h>

int marks[3];

int main(void) {
  int total = 0; // @before
#pragma omp parallel num_threads(3)
  {
    int me = omp_get_thread_num(); // @first
    marks[me] = me + 1;            // @mark
#pragma omp barrier
    int next = marks[(me + 1) % 3]; // @read
#pragma omp atomic
    total += next;
  }
  printf("total %d\n", total); // @after
  return 0;
}
