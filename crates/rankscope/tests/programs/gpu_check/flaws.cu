// Flaws that do not fault by themselves. The argument selects one.
#include <cstdio>
#include <cstdlib>
#include <cstring>

__device__ __forceinline__ float right_of(const float *field, int cell) {
  return field[cell + 1]; // @overread
}

__global__ void smooth(float *next, const float *field) {
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  next[cell] = right_of(field, cell); // @inlined
}

__global__ void fill(float *field, int shift) {
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  field[cell + shift] = cell; // @overwrite
}

__global__ void copy(float *next, const float *field) {
  next[threadIdx.x] = field[threadIdx.x]; // @copy
}

__global__ void reverse(float *field, int shift, bool wait) {
  __shared__ float tile[128];
  tile[threadIdx.x + shift] = threadIdx.x; // @tile-write
  if (wait) __syncthreads();
  field[threadIdx.x] = tile[127 - threadIdx.x]; // @tile-read
}

__global__ void count(int *counts, int shift) {
  atomicAdd(counts + shift, 1); // @atomic
}

__global__ void meet(float *field) {
  if (threadIdx.x < 17) __syncwarp(0xffff); // @mask
  field[threadIdx.x] = 1;
}

__global__ void diverge(float *field) {
  if (threadIdx.x % 32 < 16) {
    __syncthreads(); // @barrier
    field[threadIdx.x] = 1;
  } else {
    field[threadIdx.x] = 2;
    __syncthreads();
  }
}

__global__ void release(int twice) {
  void *block = malloc(16);
  free(block);
  if (twice) free(block); // @double-free
}

__global__ void stop() { __trap(); } // @trap

int main(int argc, char **argv) {
  auto is = [&](const char *name) { return argc > 1 && !strcmp(argv[1], name); };
  float *field, *next, host[128];
  if (cudaMalloc(&field, 1ull << 50) != cudaSuccess) cudaGetLastError();
  cudaMalloc(&field, 250 * sizeof *field); // @allocated
  cudaMalloc(&next, 256 * sizeof *next);
  if (!is("unset") && !is("unset-copy")) fill<<<2, 125>>>(field, 0);
  if (is("clean")) reverse<<<1, 128>>>(field, 0, true);
  if (is("overwrite") || is("killed")) fill<<<4, 64>>>(field, 0); // @overwrite-launch
  if (is("underwrite")) fill<<<1, 64>>>(field, -1);
  if (is("many")) fill<<<64, 256>>>(next, 0);
  if (is("overread")) smooth<<<2, 125>>>(next, field); // @overread-launch
  if (is("freed")) cudaFree(field);
  if (is("freed") || is("unset")) copy<<<1, 32>>>(next, field); // @copy-launch
  if (is("null")) copy<<<1, 32>>>(next, nullptr);
  if (is("misaligned")) copy<<<1, 32>>>(next, (float *)((char *)field + 2));
  if (is("shared")) reverse<<<1, 128>>>(field, 1, true);
  if (is("race")) for (int step = 0; step < 3; step++) reverse<<<2, 128>>>(field, 0, false); // @race-launch
  if (is("atomic")) count<<<1, 2>>>((int *)field, 250);
  if (is("mask")) meet<<<1, 32>>>(field);
  if (is("barrier")) diverge<<<1, 64>>>(field);
  if (is("double-free")) release<<<1, 1>>>(1);
  if (is("trap")) stop<<<1, 1>>>();
  if (is("unset-copy")) cudaMemcpy(host, field, sizeof host, cudaMemcpyDeviceToHost); // @unset-copy
  if (is("long-copy")) cudaMemcpy(field + 200, host, sizeof host, cudaMemcpyHostToDevice); // @long-copy
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorString(status));
  if (is("killed")) return system("sleep 8");
  return status != cudaSuccess;
}
