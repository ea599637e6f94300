// Kernels to step through. The argument chooses one: none, "wild", "assert", "spin" or "full".
#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

struct Limits {
  float low, high;
};

__constant__ float weights[3];
__device__ int launches;

__device__ __noinline__ float clamp(float value, Limits limits) {
  float kept = fmaxf(value, limits.low);  // @clamp
  kept = fminf(kept, limits.high);
  return kept;
}

__device__ __forceinline__ float twice(float value) {
  float sum = value + value;  // @twice
  return sum;
}

__global__ void smooth(const float *in, float *out, int n, Limits limits) {
  __shared__ float tile[66];  // @first
  int t = threadIdx.x;
  int i = blockIdx.x * blockDim.x + t;
  tile[t + 1] = in[i];  // @load
  if (t == 0) {
    tile[0] = tile[65] = 0;  // @edges
  }
  __syncthreads();  // @barrier
  float parts[3];
  float v = 0;
  for (int k = 0; k < 3; k++) {
    parts[k] = weights[k] * tile[t + k];  // @loop
    v += parts[k];
  }
  v = clamp(v, limits);  // @call
  if (t % 8 == 5) {
    v = twice(v);  // @odd
  } else {
    v = v + 1;  // @even
  }
  out[i] = v;  // @store
  if (i == n - 1) launches++;
}

__global__ void wild(float *out, long stride) {
  long at = threadIdx.x == 37 ? stride : threadIdx.x;
  out[at] = 1;  // @wild
  __syncthreads();
}

__global__ void check(int most) {
  int t = threadIdx.x;
  assert(t < most);  // @assert
}

__global__ void spin(volatile int *flag, float *out) {
  long turns = 0;
  while (!*flag) turns++;  // @spin
  out[threadIdx.x] = turns >= 0;  // @spun
}

__global__ void full(float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i % 128] = 1;  // @full
}

static int *flag;

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "", *rank = getenv("OMPI_COMM_WORLD_RANK");
  if (!rank) rank = getenv("PMI_RANK");
  const int n = 128;
  float host[n], mix[3] = {0.25f, 0.5f, 0.25f}, *in, *out;
  for (int i = 0; i < n; i++) host[i] = i + (rank ? 100 * atoi(rank) : 0);
  cudaMalloc(&in, sizeof host);
  cudaMalloc(&out, sizeof host);
  cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(weights, mix, sizeof mix);
  if (!strcmp(mode, "wild")) {  // @ready
    wild<<<1, 64>>>(out, 1L << 40);
  } else if (!strcmp(mode, "assert")) {
    check<<<1, 64>>>(63);
  } else if (!strcmp(mode, "full")) {
    full<<<2000, 256>>>(out);
  } else if (!strcmp(mode, "spin")) {
    cudaHostAlloc(&flag, sizeof *flag, cudaHostAllocMapped);
    *flag = 0;
    spin<<<1, 128>>>(flag, out);
    puts("spinning");
    fflush(stdout);
    signal(SIGALRM, [](int) { *flag = 1; });
    alarm(atoi(argv[2]));
  } else {
    for (int pass = 0; pass < 2; pass++) smooth<<<2, 64>>>(in, out, n, Limits{1, 200});
  }
  cudaError_t error = cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
  double sum = 0;  // @after
  for (int i = 0; i < n; i++) sum += host[i];
  printf("sum %g, %s\n", sum, cudaGetErrorString(error));
  return error != cudaSuccess;
}
