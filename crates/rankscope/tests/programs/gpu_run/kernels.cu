// Faults, hangs and healthy work for a real GPU; tests/on_gpu.py runs it. The argument chooses which.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

__constant__ double factor;
__device__ long rounds;

__global__ void store(float *field, long at) {
  field[at + threadIdx.x] = 1; // @store
}

template <typename T> __global__ void fill(T *field, long at, T value) {
  field[at + threadIdx.x] = value; // @fill
}

__global__ void scale(double *field, long at) {
  field[at] *= factor; // @scale
}

__global__ void spin(long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds); // @spin
}

int main(int count, char **words) {
  const long far = 400000000, second = 1000000000;
  auto is = [&](const char *name) { return count > 1 && !strcmp(words[1], name); };
  float *field, *other;
  cudaStream_t stream;
  cudaMalloc(&field, 4 << 20); // @allocated
  cudaMemset(field, 0, 4 << 20);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  printf("started\n");
  store<<<1, 32>>>(field, 0);

  if (is("past") || is("ignored") || is("quick") || is("reset") || is("checked")) {
    store<<<1, 32>>>(field, far); // @past
    cudaError_t status = cudaDeviceSynchronize();
    if (is("ignored")) return 0;
    if (is("quick")) _exit(0);
    if (is("reset")) return cudaDeviceReset(), 0;
    assert(!is("checked"));
    return status != cudaSuccess;
  }
  if (is("freed")) {
    cudaMalloc(&other, 32 << 20);
    cudaFree(other); // @freed
    store<<<1, 32>>>(other, 1 << 20);
  }
  if (is("failed")) {
    other = nullptr;
    cudaMalloc(&other, 1L << 42); // @failed
    store<<<1, 32>>>(other, 0);
  }
  if (is("large") || is("odd") || is("pinned")) {
    double value = 2.5, *numbers, *page;
    cudaMalloc(&numbers, is("large") ? 8L << 30 : 8000000);
    if (is("pinned")) cudaMallocHost(&page, 100000), cudaMallocManaged(&page, 100000), page[0] = 1;
    cudaMemcpy(numbers, &value, sizeof value, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(factor, &value, sizeof value);
    scale<<<1, 1>>>(numbers, 1L << 36);
  }
  if (is("configured")) {
    cudaLaunchConfig_t configuration = {dim3(2), dim3(32), 0, stream};
    cudaLaunchKernelEx(&configuration, fill<float>, field, far, 2.f); // @configured
  }
  if (is("pool")) {
    cudaMallocAsync(&other, 1 << 20, stream); // @pool
    fill<<<1, 32, 0, stream>>>(other, 50 * far, 2.f); // @template
    cudaFreeAsync(other, stream);
  }
  if (is("managed")) {
    cudaMallocManaged(&other, 1 << 20); // @managed
    store<<<1, 32>>>(other, 50 * far);
  }
  if (is("graph") || is("healthy")) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    store<<<1, 32, 0, stream>>>(field, 64);
    store<<<1, 32, 0, stream>>>(field, is("graph") ? far : 32); // @captured
    if (cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&ready, graph)) return 3;
    for (int i = 0; i < 3000; i++) store<<<1, 32, 0, stream>>>(field, 0);
    cudaGraphLaunch(ready, stream); // @graph
  }
  if (is("healthy")) {
    if (cudaDeviceSynchronize() || cudaDeviceReset() || cudaMalloc(&field, 3000000)) return 4;
    if (cudaMemset(field, 0, 3000001) != cudaErrorInvalidValue) return 5;
    store<<<1, 32>>>(field, 0);
  }
  if (is("host")) field[3] = 1; // @host
  if (is("foreign")) store<<<1, 32>>>((float *)malloc(1 << 20), 0); // @foreign
  if (is("slow"))
    for (int i = 0; i < 16; i++) spin<<<1, 1>>>(second / 4);
  if (is("stuck") || is("left")) spin<<<1, 1, 0, stream>>>(25 * second); // @stuck
  if (is("left")) return 0;
  return cudaDeviceSynchronize() != cudaSuccess;
}
