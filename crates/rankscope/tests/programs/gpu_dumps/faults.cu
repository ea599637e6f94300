// One fault for each name on the command line. The recorded dumps hold this file's line numbers.
#include <cassert>
#include <cstdio>
#include <cstring>

__constant__ int stride;
__device__ int calls = 3;

__global__ void overflow_shared(int *out, int far) {
  __shared__ int tile[64];
  int slot = threadIdx.x == 9 ? far : threadIdx.x;
  tile[slot] = slot; // @shared
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

__global__ void misalign(char *bytes, double *out) {
  int shift = threadIdx.x == 3 ? 4 : 0;
  double *cell = (double *)(bytes + 8 * threadIdx.x + shift);
  out[threadIdx.x] = *cell; // @misaligned
}

__device__ __noinline__ int descend(int depth, volatile int *out) {
  volatile int pad[16];
  pad[depth % 16] = depth;
  if (depth < 1000000) *out = descend(depth + 1, out); // @recursion
  return pad[(depth + 1) % 16];
}

__global__ void recurse(int *out) { *out = descend(0, out); }

__global__ void give_up(int *out) {
  if (threadIdx.x == 40) __trap(); // @trap
  out[threadIdx.x] = 1;
}

__device__ void check(int index, int count) {
  assert(index < count && "index in range"); // @assert
}

__global__ void asserting(int *out, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  check(index, count);
  out[index] = index;
}

__global__ void bad_free(int *out) {
  int *own = (int *)malloc(64);
  *own = 1;
  free(threadIdx.x == 2 ? out + 1000000000 : own); // @free
  out[0] = 1;
}

__global__ void shuffle(int *out) {
  out[threadIdx.x] = __shfl_sync(0x0000ffff, threadIdx.x, 0); // @shuffle
}

namespace physics {
template <typename Real> struct Field {
  Real *values;
  long pitch;
  __device__ Real &operator()(int x, int y) const { return values[y * pitch + x]; }
};

template <typename Real> __global__ void deposit(Field<Real> field, Real amount) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  atomicAdd(&field(x, y), amount); // @atomic
  __syncthreads();
  field(x, 0) += 1;
}
}

__global__ void through_null(const float *in, float *out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = 2 * in[i] + 1; // @null
}

__global__ void gather(const float *in, const int *table, float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int from = table[i] * stride;
  out[i] = in[from] + calls; // @gather
}

__global__ void call_null(float (*function)(float), float *out) {
  out[threadIdx.x] = function(out[threadIdx.x]); // @call
}

int main(int, char **words) {
  int *memory, *table, far = 900000000, one = 1;
  cudaMalloc(&memory, 1 << 20);
  cudaMalloc(&table, 4096);
  cudaMemset(table, 0, 4096);
  cudaMemcpy(table + 77, &far, sizeof far, cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(stride, &one, sizeof one);
  float *reals = (float *)memory;
  auto is = [&](const char *name) { return !strcmp(words[1], name); };
  if (is("shared")) overflow_shared<<<1, 64>>>(memory, 1000000);
  if (is("misaligned")) misalign<<<1, 32>>>((char *)table, (double *)memory);
  if (is("recursion")) recurse<<<1, 1>>>(memory);
  if (is("trap")) give_up<<<1, 64>>>(memory);
  if (is("assert")) asserting<<<2, 64>>>(memory, 100);
  if (is("free")) bad_free<<<1, 4>>>(memory);
  if (is("shuffle")) shuffle<<<1, 32>>>(memory);
  if (is("atomic")) physics::deposit<<<dim3(2, 2), dim3(16, 4)>>>(physics::Field<float>{reals, 1L << 34}, 0.5f);
  if (is("null")) through_null<<<4, 64>>>(nullptr, reals, 256);
  if (is("gather")) gather<<<2, 64>>>(reals, table, reals + 1024);
  if (is("call")) call_null<<<1, 32>>>(nullptr, reals);
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorString(status));
  return status != cudaSuccess;
}
