// OpenACC or OpenMP, as it is compiled. The argument chooses what goes wrong.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "";
  int neighbour[256];
  double *flux = calloc(256, sizeof *flux);
  for (int i = 0; i < 256; i++) neighbour[i] = i;
  if (!strcmp(mode, "wild")) neighbour[165] = 400000000;
  if (!strcmp(mode, "absent")) {
#pragma acc parallel loop copyin(neighbour) present(flux[8:100]) // @absent
    for (int i = 8; i < 108; i++) flux[i] = neighbour[i];
  }
  if (!strcmp(mode, "partly")) {
#pragma acc enter data copyin(flux[0:100])
#pragma omp target enter data map(to: flux[0:100])
  }
#pragma acc parallel loop copyin(neighbour) copyout(flux[0:256]) // @acc
#pragma omp target teams distribute parallel for map(to: neighbour) map(from: flux[0:256]) // @omp
  for (int i = 0; i < 256; i++)
    flux[neighbour[i]] = 0.5 * i; // @wild
  printf("%g\n", flux[255]);
}
