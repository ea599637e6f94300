// Several ranks on the GPUs of one machine; tests/on_gpu.py runs it. The argument chooses what goes wrong.
#include <cstring>
#include <mpi.h>

__global__ void store(float *field, long at) {
  field[at + threadIdx.x] = 1; // @store
}

__global__ void wait_for(volatile float *flag) {
  for (long start = clock64(); !*flag && clock64() - start < 5e10;) {} // @wait
}

int main(int count, char **words) {
  MPI_Init(&count, &words);
  auto is = [&](const char *name) { return count > 1 && !strcmp(words[1], name); };
  int rank, devices;
  float *field, sum;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  cudaGetDeviceCount(&devices);
  cudaSetDevice(rank % devices);
  cudaMalloc(&field, 4096); // @allocated
  cudaMemset(field, 0, 4096);
  if (is("stuck") && rank == 1) wait_for<<<1, 1>>>(field);
  MPI_Barrier(MPI_COMM_WORLD);
  store<<<1, 32>>>(field, is("all") || (is("one") && rank == 2) ? 400000000 : 0); // @launched
  cudaMemcpy(&sum, field, sizeof sum, cudaMemcpyDeviceToHost);
  MPI_Allreduce(is("pointer") && rank == 1 ? field : MPI_IN_PLACE, &sum, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); // @sum
  MPI_Finalize();
}
