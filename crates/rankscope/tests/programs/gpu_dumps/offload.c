// One bad table entry sends a store far outside its array. Build it with -fopenmp or -fopenacc.
#include <stdio.h>

void spread(double *flux, const int *neighbour, int cells) {
#pragma omp target teams distribute parallel for map(to : neighbour[:cells]) map(from : flux[:cells])
#pragma acc parallel loop copyin(neighbour[:cells]) copyout(flux[:cells])
  for (int i = 0; i < cells; i++)
    flux[neighbour[i]] = 0.5 * i; // @here
}

int main(void) {
  double flux[256];
  int neighbour[256];
  for (int i = 0; i < 256; i++) neighbour[i] = i == 165 ? 400000000 : i;
  spread(flux, neighbour, 256);
  printf("%g\n", flux[3]);
}
