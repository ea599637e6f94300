// Fills the GPU with threads that wait, and then lets one of them, or with an argument all, fault.
__global__ void crowd(float *out, long far, bool all) {
  __shared__ float tile[1024];
  volatile float history[8];
  tile[threadIdx.x] = history[threadIdx.x % 8] = threadIdx.x;
  bool is_odd_warp = all || (blockIdx.x == gridDim.x - 1 && threadIdx.x / 32 == 21);
  for (long start = clock64(); clock64() - start < (is_odd_warp ? 200000000L : 20000000000L);) {}
  out[is_odd_warp && threadIdx.x % 32 == 28 ? far : 0] = tile[1023 - threadIdx.x]; // @here
  __syncthreads();
  out[1] = history[0];
}

int main(int count, char **) {
  float *out;
  int multiprocessors;
  cudaMalloc(&out, 1024);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  crowd<<<2 * multiprocessors, 1024>>>(out, 1L << 36, count > 1);
  return cudaDeviceSynchronize() != cudaSuccess;
}
