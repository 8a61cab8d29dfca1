// A bank of 64 filters, whose states are all live. Held to 32 registers for occupancy's sake, most of them go to local
// memory and back in every step. The fix lifts the limit.
#include "pair.cuh"

constexpr int FILTERS = 64, STEPS = 1024, THREADS = 256;

__device__ __forceinline__ void filter(const float* x, float* y) {
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  float state[FILTERS] = {}, input = x[thread], sum = 0;
  ARGUS_REGION("filter") {
#pragma unroll 1
    for (int step = 0; step < STEPS; ++step, input = 1 - input) {
#pragma unroll
      for (int i = 0; i < FILTERS; ++i) state[i] = fmaf(state[i], (i + 1) / 128.0f, input);
    }
  }
#pragma unroll
  for (int i = 0; i < FILTERS; ++i) sum += state[i];
  y[thread] = sum;
}

__global__ void __launch_bounds__(THREADS, 8) faulty_spills(const float* x, float* y) { filter(x, y); }

__global__ void __launch_bounds__(THREADS, 2) fixed_spills(const float* x, float* y) { filter(x, y); }

int main(int argc, char** argv) {
  const int ctas = 2 * sms();
  float *x = filled<float>(ctas * THREADS), *y = filled<float>(ctas * THREADS);
  return run_pair(
      argc, argv, [&] { faulty_spills<<<ctas, THREADS>>>(x, y); }, [&] { fixed_spills<<<ctas, THREADS>>>(x, y); }, y,
      ctas * THREADS);
}
