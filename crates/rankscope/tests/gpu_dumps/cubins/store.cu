// One store, an inlined call deep. make.sh compiles it for older GPUs.
__device__ __forceinline__ void put(int *out, int index, int value) {
  out[index] = value; // @store
}

__global__ void store(int *out, int count) {
  volatile int kept = count;
  int index = threadIdx.x;
  put(out, index, kept); // @call
}
