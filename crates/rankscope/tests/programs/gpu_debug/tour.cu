// Templates, methods, recursion, a lambda, barriers in a callee, and two dimensions.
#include <cstdio>

namespace geo {
template <class T> struct Point {
  T x, y;
  __device__ T norm() const {
    T squares = x * x + y * y;  // @norm
    return sqrt(squares);
  }
};
}  // namespace geo

__device__ int factorial(int n) {
  if (n <= 1) return 1;
  int below = factorial(n - 1);  // @recurse
  return n * below;
}

__device__ __noinline__ int block_sum(int value) {
  extern __shared__ int parts[];
  int t = threadIdx.y * blockDim.x + threadIdx.x;
  parts[t] = value;
  __syncthreads();
  int sum = 0;
  for (int k = 0; k < 64; k++) sum += parts[k];  // @sum
  return sum;
}

template <class T> __global__ void tour(T *out, int *managed) {
  geo::Point<T> p{T(threadIdx.x), T(threadIdx.y)};
  T length = p.norm();
  int f = factorial(3);
  auto scale = [=](T value) {
    return value * f;
  };
  T scaled = scale(length);
  short small = -threadIdx.x;
  bool is_odd = threadIdx.x & 1;
  int total = block_sum(threadIdx.x);  // @total
  if (threadIdx.x + threadIdx.y + blockIdx.y == 0) printf("total %d\n", total);
  out[blockIdx.y * 64 + threadIdx.y * 8 + threadIdx.x] = scaled + total + *managed + small + is_odd;  // @store
}

int main() {
  double *out, host[128], sum = 0;
  int *managed;
  cudaMalloc(&out, sizeof host);
  cudaMallocManaged(&managed, sizeof *managed);
  *managed = 7;
  tour<<<dim3(1, 2), dim3(8, 8), 64 * sizeof(int)>>>(out, managed);
  cudaError_t error = cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
  for (double part : host) sum += part;  // @after
  printf("sum %.1f, %s\n", sum, cudaGetErrorString(error));
}
