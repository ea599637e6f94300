// Launches kernels from as many threads as the argument says, until the file "enough" is there.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <unistd.h>
#include <vector>

__device__ unsigned long long counted;

__global__ void count(int step) {
  if (threadIdx.x == 0) atomicAdd(&counted, step);  // @count
}

__global__ void pause_here(int step) {
  __brkpt();
  if (threadIdx.x == 0) atomicAdd(&counted, step);
}

static std::atomic<unsigned long long> launched;

static void launch(int times) {
  for (int i = 0; i < times; i++, launched++) count<<<1, 32, 0, cudaStreamPerThread>>>(1);
  cudaStreamSynchronize(cudaStreamPerThread);
}

static void work() {
  while (access("enough", F_OK)) launch(10);
}

int main(int argc, char **argv) {
  int devices;
  cudaGetDeviceCount(&devices);
  int threads = atoi(argv[1]);  // @counted
  if (!threads) pause_here<<<1, 32>>>(1), launched++;
  launch(1);
  puts("launching");
  fflush(stdout);
  std::vector<std::thread> others;
  for (int i = 1; i < threads; i++) others.emplace_back(work);
  if (threads) work();
  for (auto &other : others) other.join();
  auto start = std::chrono::steady_clock::now();
  launch(1000);
  std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  unsigned long long total = 0;
  cudaError_t error = cudaMemcpyFromSymbol(&total, counted, sizeof total);
  printf("%s count, %s, %.0f us a launch\n", total == launched ? "right" : "wrong", cudaGetErrorString(error), time.count());
}
