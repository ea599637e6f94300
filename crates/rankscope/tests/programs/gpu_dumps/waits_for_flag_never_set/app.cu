






#include <cstdio>

#define NOW(t) ({ asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); t; })

__global__ void consume(volatile int *ready, int *seen) {
  unsigned long long t, give_up = NOW(t) + 25000000000ull;
  if (threadIdx.x == 0)
    while (!ready[blockIdx.x] && NOW(t) < give_up) {}
  __syncthreads();
  seen[blockIdx.x] = ready[blockIdx.x];
}

int main() {
  int flags[2] = {1, 0}, *ready, *seen;
  cudaMalloc(&ready, sizeof flags);
  cudaMalloc(&seen, sizeof flags);
  cudaMemcpy(ready, flags, sizeof flags, cudaMemcpyHostToDevice);
  consume<<<2, 64>>>(ready, seen);
  cudaMemcpy(flags, seen, sizeof flags, cudaMemcpyDeviceToHost);
  puts(flags[1] ? "done" : "gave up");
  return !flags[1];
}
