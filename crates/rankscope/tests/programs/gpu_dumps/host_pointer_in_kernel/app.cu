




#include <cstdio>
#include <cstdlib>

__global__ void axpy(int n, float a, const float *x, float *y) {
  int i = threadIdx.x;
  float term = a * x[i];
  if (i < n) y[i] += term;
}

int main() {
  const int n = 32;
  float *x = (float *)calloc(n, sizeof *x), *device_x, *device_y;
  cudaMalloc(&device_x, n * sizeof *x);
  cudaMalloc(&device_y, n * sizeof *x);
  cudaMemcpy(device_x, x, n * sizeof *x, cudaMemcpyHostToDevice);
  axpy<<<1, n>>>(n, 2, x, device_y);
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorString(status));
  return status != cudaSuccess;
}
