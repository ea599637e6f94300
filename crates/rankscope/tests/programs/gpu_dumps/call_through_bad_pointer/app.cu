



#include <cstdio>

typedef float (*Limiter)(float);
__device__ float clamp_to_one(float x) { return x > 1 ? 1 : x; }
__device__ Limiter limiters[2] = {clamp_to_one, clamp_to_one};

__global__ void configure(void *coefficients) { limiters[1] = (Limiter)coefficients; }

__global__ void limit(float *slope, int scheme) {
  float raw = slope[threadIdx.x];
  slope[threadIdx.x] = limiters[scheme](raw);
}

int main() {
  float *slope, *coefficients;
  cudaMalloc(&slope, 1024);
  cudaMalloc(&coefficients, 1024);
  cudaMemset(slope, 0, 1024);
  cudaMemset(coefficients, 0, 1024);
  configure<<<1, 1>>>(coefficients);
  limit<<<1, 32>>>(slope, 0);
  limit<<<1, 32>>>(slope, 1);
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorString(status));
  return status != cudaSuccess;
}
