// The fatbins here are this file, by `nvcc -arch=sm_90 -fatbin` and:
//   debug.fatbin  CUDA 13.0, -G            heap.fatbin  CUDA 13.0, -G -DHEAP
//   debug12.fatbin  CUDA 12.9, -G          plain.fatbin  CUDA 13.0, -O3 -lineinfo
#include <cstdio>

__global__ void count(int **out) {
#ifdef HEAP
  *out = new int;
#endif
  printf("%d\n", ++**out);
}
