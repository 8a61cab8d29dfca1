// Each round refines a table that the whole CTA then reads. Where one warp refines all of it, the other seven wait at
// the barrier. The fix gives every thread one entry.
#include "pair.cuh"

constexpr int THREADS = 256, ROUNDS = 32;

__device__ __forceinline__ float refined(float value) {
#pragma unroll
  for (int i = 0; i < 128; ++i) value = fmaf(value, 0.99f, 0.01f);
  return value;
}

template <int WORKERS>
__device__ __forceinline__ void relax(const float* x, float* y) {
  __shared__ float table[THREADS];
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  float sum = 0;
  table[threadIdx.x] = x[thread];
#pragma unroll 1
  for (int round = 0; round < ROUNDS; ++round) {
    __syncthreads();
    ARGUS_REGION("refine") {
      if (threadIdx.x < WORKERS) {
#pragma unroll 1
        for (int i = threadIdx.x; i < THREADS; i += WORKERS) table[i] = refined(table[i]);
      }
    }
    ARGUS_REGION("read") {
      __syncthreads();
      sum += table[(threadIdx.x + round) % THREADS];
    }
  }
  y[thread] = sum;
}

__global__ void faulty_barrier_imbalance(const float* x, float* y) { relax<32>(x, y); }

__global__ void fixed_barrier_imbalance(const float* x, float* y) { relax<THREADS>(x, y); }

int main(int argc, char** argv) {
  const int ctas = 2 * sms();
  float *x = filled<float>(ctas * THREADS), *y = filled<float>(ctas * THREADS);
  return run_pair(
      argc, argv, [&] { faulty_barrier_imbalance<<<ctas, THREADS>>>(x, y); },
      [&] { fixed_barrier_imbalance<<<ctas, THREADS>>>(x, y); }, y, ctas * THREADS);
}
