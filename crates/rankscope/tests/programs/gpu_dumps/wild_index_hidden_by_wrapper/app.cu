








#include <vector>

__global__ void scatter(double *flux, const int *neighbour, int cells) {
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= cells) return;
  int target = neighbour[cell];
  flux[target] = 0.5 * cell;
}

int main() {
  const int cells = 256;
  std::vector<int> table(cells);
  for (int i = 0; i < cells; i++) table[i] = (i + 1) % cells;
  table[165] = 400000000;
  double *flux;
  int *neighbour;
  cudaMalloc(&flux, cells * sizeof *flux);
  cudaMalloc(&neighbour, cells * sizeof *neighbour);
  cudaMemcpy(neighbour, table.data(), cells * sizeof *neighbour, cudaMemcpyHostToDevice);
  scatter<<<4, 64>>>(flux, neighbour, cells);
  return cudaDeviceSynchronize() != cudaSuccess;
}
