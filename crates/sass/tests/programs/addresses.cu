// Kernels that each make one bad access, by different arithmetic. The program prints the truth first:
// the guilty threads (as a range of x in block 0) and the address that the first of them uses.
#include <cstdio>
#include <cstring>

#define KERNEL extern "C" __global__ void
// Keeps the warp alive after a store, with work that reuses registers.
#define LINGER(out) { float sum = 0; for (int k = 0; k < 400; k++) sum += ((volatile float *)out)[k % 7 * 32 + threadIdx.x]; out[threadIdx.x] = sum; }

struct Particle { double x, y, z; int cell; };
struct Node { Node *next; };

KERNEL negative(const float *in, float *out, long far) { out[threadIdx.x] = in[threadIdx.x == 7 ? threadIdx.x - far : threadIdx.x]; }
KERNEL structs(const Particle *in, float *out, unsigned far) { out[threadIdx.x] = in[threadIdx.x == 7 ? far : threadIdx.x].z; }
KERNEL rows(const float *in, float *out, long pitch) { out[threadIdx.x] = in[(long)(threadIdx.x / 24) * pitch + threadIdx.x % 24]; }
KERNEL divided(const float *in, float *out, int by, long pitch) { out[threadIdx.x] = in[(int)threadIdx.x / by * pitch]; }
KERNEL bytes(const char *in, float *out, long far) { out[threadIdx.x] = in[(threadIdx.x >> 4) * far + 3]; }
KERNEL vectors(const float *in, float *out) { float4 v = *(const float4 *)(in + 4 * threadIdx.x + (threadIdx.x == 11)); out[threadIdx.x] = v.x + v.y * v.z + v.w; }
KERNEL indirect(const float *in, float *out, const int *table) { out[threadIdx.x] = in[table[threadIdx.x]]; }
KERNEL restricted(const double *__restrict__ in, float *__restrict__ out, const int *__restrict__ table) { out[threadIdx.x] = in[table[threadIdx.x]]; }
KERNEL guarded(const float *in, float *out, int count) { float v = 0; if (threadIdx.x >= 4 && threadIdx.x < count) v = in[threadIdx.x]; out[threadIdx.x] = v; }
KERNEL branched(float *bad, float *out, int count) {
  if (threadIdx.x >= 4 && threadIdx.x < count) { for (int k = 0; k < count; k++) out[64 + 32 * k + threadIdx.x] += k; bad[threadIdx.x] = 1; }
  __syncthreads();
  LINGER(out)
}
KERNEL scatter(float *in, float *out, const int *table) { in[table[threadIdx.x]] = 1; LINGER(out) }
KERNEL looped(const float *in, float *out, const int *table, int count) {
  float sum = 0;
#pragma unroll 1
  for (int k = threadIdx.x % 8; k < count; k += 8) sum += in[table[k + (threadIdx.x >= 8) * 64]];
  out[threadIdx.x] = sum;
}
KERNEL chase(Node *node, float *out, int count) {
#pragma unroll 1
  for (int k = 0; k < count; k++) node = node->next;
  out[threadIdx.x] = (long)node;
}
KERNEL counted(int *in, float *out, const int *table) { out[threadIdx.x] = atomicAdd(in + table[threadIdx.x], 1); }
KERNEL tiled(float *out, const int *table) {
  __shared__ float tile[32];
  tile[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[table[threadIdx.x] / 1000];
}
__device__ __noinline__ float fetch(const float *in, int index) { return in[index]; }
KERNEL called(const float *in, float *out, const int *table) { out[threadIdx.x] = fetch(in, threadIdx.x) + fetch(in, table[threadIdx.x]); }

int main(int, char **words) {
  char *memory;
  int *table, far = 900000000;
  cudaMalloc(&memory, 1 << 20);
  cudaMalloc(&table, 4096);
  cudaMemset(memory, 0, 1 << 20);
  cudaMemset(table, 0, 4096);
  cudaMemcpy(table + 13, &far, sizeof far, cudaMemcpyHostToDevice);
  float *in = (float *)memory, *out = in + 4096;
  void *link = memory + (1L << 36);
  cudaMemcpy(memory + 512, &link, sizeof link, cudaMemcpyHostToDevice);
  auto is = [&](const char *name, int first, int last, const void *address) {
    return !strcmp(words[1], name) && printf("%d %d %#lx\n", first, last, (long)address) && !fflush(stdout);
  };
  long wide = 5000000001;
  if (is("negative", 7, 7, in + 7 - wide)) negative<<<1, 32>>>(in, out, wide);
  if (is("structs", 7, 7, &((Particle *)in)[3000000000u].z)) structs<<<1, 32>>>((Particle *)in, out, 3000000000u);
  if (is("rows", 24, 31, in + wide)) rows<<<1, 32>>>(in, out, wide);
  if (is("divided", 29, 31, in + wide)) divided<<<1, 32>>>(in, out, 29, wide);
  if (is("bytes", 16, 31, memory + 8 * wide + 3)) bytes<<<1, 32>>>(memory, out, 8 * wide);
  if (is("vectors", 11, 11, in + 45)) vectors<<<1, 32>>>(in, out);
  if (is("indirect", 13, 13, in + far)) indirect<<<1, 32>>>(in, out, table);
  if (is("restricted", 13, 13, (double *)in + far)) restricted<<<1, 32>>>((double *)in, out, table);
  if (is("guarded", 4, 8, (void *)16)) guarded<<<1, 32>>>(nullptr, out, 9);
  if (is("branched", 4, 8, (void *)16)) branched<<<1, 32>>>(nullptr, out, 9);
  if (is("scatter", 13, 13, in + far)) scatter<<<1, 32>>>(in, out, table);
  if (is("looped", 5, 5, in + far)) looped<<<1, 32>>>(in, out, table, 64);
  if (is("chase", 0, 31, link)) chase<<<1, 32>>>((Node *)(memory + 512), out, 50);
  if (is("counted", 13, 13, in + far)) counted<<<1, 32>>>((int *)in, out, table);
  // The tile follows 1 KiB of shared memory that sm_90 reserves.
  if (is("tiled", 13, 13, (void *)(1024 + far / 1000 * 4L))) tiled<<<1, 32>>>(out, table);
  if (is("called", 13, 13, in + far)) called<<<1, 32>>>(in, out, table);
  return cudaDeviceSynchronize() != cudaSuccess;
}
