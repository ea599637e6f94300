












#include <cassert>
#include <cmath>

struct Grid { int cells; double limit; };
__constant__ double v;
__constant__ float weights[3] = {1, 0.5f, 0.25f};
__device__ int steps_done = 12;

__global__ void heat(Grid grid, double *out) {
  __shared__ int tile[8];
  int i = threadIdx.x;
  int history[3] = {i, i + 1, i + 2};
  tile[i] = 10 * i;
  __syncthreads();
  volatile double x = pow(v, 2);
  double energy = x * i;
  assert(energy < grid.limit);
  out[i] = energy + x + weights[i % 3] + tile[grid.cells - 1 - i] + history[i % 3] + steps_done;
}

int main() {
  double value = 2, *out;
  cudaMemcpyToSymbol(v, &value, sizeof value);
  cudaMalloc(&out, 8 * sizeof *out);
  heat<<<1, 8>>>(Grid{8, 25}, out);
  return cudaDeviceSynchronize() != cudaSuccess;
}
