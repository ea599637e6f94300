



#include <cstdio>

__device__ __forceinline__ float at(const float *field, long row, long pitch, int column) {
  return field[row * pitch + column];
}

__device__ __forceinline__ float north(const float *field, long pitch, int column) {
  return 0.25f * at(field, 1, pitch, column);
}

__global__ void clear(float *field) { field[threadIdx.x] = 0; }

__global__ void smooth(float *next, const float *field, long pitch) {
  int column = threadIdx.x;
  float sum = north(field, pitch, column);
  next[column] = sum + 1;
}

int main() {
  float *field, *next;
  cudaMalloc(&field, 128 * sizeof *field);
  cudaMalloc(&next, 64 * sizeof *next);
  for (int step = 0; step < 5; step++) {
    clear<<<1, 128>>>(field);
    smooth<<<1, 64>>>(next, field, 64);
  }
  smooth<<<1, 64>>>(next, field, 64L << 24);
  smooth<<<1, 64>>>(next, field, 64);
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorString(status));
  return status != cudaSuccess;
}
