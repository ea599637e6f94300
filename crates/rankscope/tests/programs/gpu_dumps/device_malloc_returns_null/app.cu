






#include <cstdio>

struct Site { int category; float weight; };

struct Bucket {
  int id;
  Site *sites;
  __device__ void insert(int category, int count) {
    sites = (Site *)malloc(sizeof(Site) * count);
    sites[0].category += category;
    free(sites);
  }
};

__global__ void fill(int category) {
  Bucket bucket = {(int)threadIdx.x, nullptr};
  bucket.insert(category, threadIdx.x == 5 ? 4000000 : 4);
}

int main() {
  fill<<<1, 8>>>(30730);
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorString(status));
  return status != cudaSuccess;
}
