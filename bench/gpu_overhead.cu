// Usage: gpu_overhead queued|waited|memory MICROSECONDS COUNT. Prints the seconds that the launches took.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// A fixed amount of arithmetic, so that a tool which slows the kernel shows.
__global__ void compute(float *field, long rounds) {
  float value = field[threadIdx.x];
  for (long i = 0; i < rounds; i++) value = value * 1.0001f + 0.5f;
  field[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

__global__ void stream(float *field, long length) {
  for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x) field[i] += 1;
}

int main(int count, char **words) {
  if (count != 4) return 2;
  const bool is_waited = !strcmp(words[1], "waited"), is_memory = !strcmp(words[1], "memory");
  // About right for an H100.
  const long microseconds = atol(words[2]), rounds = 450 * microseconds, length = 330000 * microseconds;
  float *field;
  cudaMalloc(&field, sizeof *field * (length + (1 << 20)));
  cudaMemset(field, 0, sizeof *field * (length + (1 << 20)));
  auto launch = [&] { is_memory ? stream<<<4096, 256>>>(field, length) : compute<<<128, 128>>>(field, rounds); };
  launch();
  cudaDeviceSynchronize();
  auto start = std::chrono::steady_clock::now();
  for (long i = atol(words[3]); i > 0; i--) {
    launch();
    if (is_waited) cudaDeviceSynchronize();
  }
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;
  printf("seconds %.6f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
