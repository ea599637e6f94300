// Makes the compiler use many different instructions. It is never run.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>
#define KERNEL extern "C" __global__ void
using namespace nvcuda;

KERNEL reals(float *f, double *d, __half2 *h, long long *l) {
  int i = threadIdx.x;
  f[i] = fminf(f[i] / f[1], __sinf(f[2])) + floorf(f[3]) + (f[4] > f[5]) + (float)d[6] + l[7];
  d[i] = fma(d[i], d[1], sqrt(d[2])) + rint(d[3]) + (d[4] < d[5] ? f[8] : (double)l[9]);
  h[i] = __hfma2(h[i], __hmul2(h[1], h[2]), __hadd2(h[3], __hgt2(h[4], __floats2half2_rn(f[9], f[10]))));
  l[i] = (long long)d[9] + (int)f[11] + __hbgt2(h[5], h[6]) + clock64();
}

KERNEL integers(unsigned *u, int *s, unsigned long long *l) {
  int i = threadIdx.x;
  u[i] = __popc(u[i]) + __clz(u[1]) + __brev(u[2]) + __byte_perm(u[3], u[4], u[5]) + __vabsdiffu4(u[6], u[7]);
  s[i] = __dp4a(s[i], s[1], s[2]) + abs(s[3]) + min(s[4], s[5]) + __sad(s[6], s[7], 1) + s[8] / s[9] + (s[10] << 9 >> 9);
  l[i] = l[i] * l[1] + (l[2] >> u[8]) + __umul64hi(l[3], l[4]) + l[5] % l[6];
}

KERNEL together(int *s, unsigned long long *l, double *d, float *f, int *any) {
  __shared__ int tile[64];
  __shared__ unsigned long long wide[4];
  volatile int own[40];
  int i = threadIdx.x;
  own[s[0]] = tile[i] = s[i];
  int votes = __syncthreads_count(s[1] > i);
  if (i < s[2]) votes += __ballot_sync(s[3], i & 1) + __shfl_down_sync(s[3], votes, 1) + __match_any_sync(s[3], l[i]);
  int *either = s[4] ? tile : any;
  s[i] = votes + atomicAdd(tile + s[5], i) + atomicCAS(l, 1, 2) + atomicExch(wide + s[6], 3) + atomicMax(either, i) + own[s[7]];
  d[i] = atomicAdd(d, 1.0) + either[i] + __isShared(any) + __all_sync(~0, i > s[8]);
  atomicAdd(f + i, 1.0f);
  __threadfence();
  __nanosleep(s[9]);
  if (s[10]) __trap();
}

KERNEL images(cudaTextureObject_t texture, cudaSurfaceObject_t surface, float4 *out) {
  float x = out[0].x, y = out[0].y;
  out[1] = tex2D<float4>(texture, x, y);
  out[2] = tex1Dfetch<float4>(texture, threadIdx.x);
  out[3] = tex2Dgather<float4>(texture, x, y, 1);
  out[4] = tex2DGrad<float4>(texture, x, y, {x, x}, {y, y});
  out[5] = surf2Dread<float4>(surface, 16 * threadIdx.x, 1);
  surf2Dwrite(out[6], surface, 16 * threadIdx.x, 2);
}

template <typename In, typename Out, int M, int K> __device__ void product(const In *in, Out *out) {
  wmma::fragment<wmma::matrix_a, M, M, K, In, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, M, M, K, In, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, M, M, K, Out> c;
  wmma::load_matrix_sync(a, in, 16), wmma::load_matrix_sync(b, in + 256, 16), wmma::fill_fragment(c, 0);
  wmma::mma_sync(c, a, b, c);
  wmma::store_matrix_sync(out, c, 16, wmma::mem_row_major);
}

KERNEL matrices(void *memory) {
  __shared__ __align__(32) __half tile[512];
  tile[threadIdx.x] = threadIdx.x;
  product<__half, float, 16, 16>(tile, (float *)memory);
  product<__half, __half, 16, 16>((__half *)memory, (__half *)memory);
  product<signed char, int, 16, 16>((signed char *)memory, (int *)memory);
#if __CUDA_ARCH__ >= 800
  product<__nv_bfloat16, float, 16, 16>((__nv_bfloat16 *)memory, (float *)memory);
  product<double, double, 8, 4>((double *)memory, (double *)memory);
  __pipeline_memcpy_async(tile + 8 * threadIdx.x, memory, 16), __pipeline_commit(), __pipeline_wait_prior(0);
  *(int *)memory = __reduce_add_sync(~0, threadIdx.x);
#endif
#if __CUDA_ARCH__ >= 900
  cooperative_groups::this_cluster().sync();
#endif
}

KERNEL chosen(int *s, int *out) {
  int *to = out + s[threadIdx.x];
  unsigned choice = s[32];
  asm volatile("{ table: .branchtargets first, second, third; brx.idx %0, table;"
               "first: pmevent 1; second: pmevent 2; third: pmevent 3; }" :: "r"(choice));
  *to = 1;
}

KERNEL calling(int *s) { s[1] = *(int *)malloc(s[0]); }
