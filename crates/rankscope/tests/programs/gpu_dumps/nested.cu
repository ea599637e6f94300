// Faults below several calls, in loops and in a library's kernel. Build it with --extended-lambda.
#include <cassert>
#include <cstring>
#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>

struct Node { Node *next; double mass; };
struct Particle { float3 at; short kind; bool alive; };

__device__ __noinline__ void store(float *cells, long at, float value) {
  cells[at] = value; // @store
}

__device__ __noinline__ float push(Particle &particle, float *cells, long pitch) {
  double energy = 1.5 * particle.kind;
  short row = particle.kind;
  store(cells, row * pitch, particle.at.x); // @push
  return energy + row;
}

__global__ void advance(float *cells, long pitch) {
  extern __shared__ float scratch[];
  Particle particle = {{1.f, 2.f, 3.f}, (short)(threadIdx.x == 6 ? 3 : 0), true};
  int step = 100 + threadIdx.x;
  scratch[threadIdx.x] = step;
  float result = push(particle, cells, pitch); // @advance
  __syncthreads();
  cells[threadIdx.x] = result + step + scratch[1];
}

__global__ void walk(Node *nodes, double *out) {
  nodes[0] = {nodes + 1, 1};
  nodes[1] = {(Node *)0x500000000000, 2};
  double sum = 0;
  for (Node *node = threadIdx.x == 4 ? nodes : nullptr; node; node = node->next)
    sum += node->mass; // @walk
  out[threadIdx.x] = sum;
}

__global__ void two_assertions(int *out) {
  assert(threadIdx.x != 3); // @first
  assert(threadIdx.x / 2 != 20); // @second
  out[threadIdx.x] = 1;
}

int main(int, char **words) {
  float *memory;
  cudaMalloc(&memory, 1 << 20);
  auto is = [&](const char *name) { return !strcmp(words[1], name); };
  if (is("calls")) advance<<<1, 32, 128>>>(memory, 1L << 34);
  if (is("walk")) walk<<<1, 8>>>((Node *)memory, (double *)memory + 64);
  if (is("assertions")) two_assertions<<<1, 64>>>((int *)memory);
  long far = 1L << 34;
  if (is("thrust"))
    thrust::for_each_n(thrust::device, thrust::counting_iterator<int>(0), 64, [=] __device__(int i) {
      memory[i] = memory[i == 9 ? far : i] + 1; // @lambda
    });
  return cudaDeviceSynchronize() != cudaSuccess;
}
