// Arithmetic on tiles that each fill an SM. With one tile more than there are SMs, one SM does two while the others
// idle. The fix shares the elements out evenly.
#include "pair.cuh"

constexpr int THREADS = 1024, TILE = 16 * THREADS;

__device__ __forceinline__ float iterated(float value) {
#pragma unroll 64
  for (int i = 0; i < 1024; ++i) value = fmaf(value, 0.999f, 0.001f);
  return value;
}

__global__ void faulty_tail_waves(const float* x, float* y) {
  ARGUS_REGION("iterate") {
#pragma unroll 1
    for (int i = threadIdx.x; i < TILE; i += THREADS) y[blockIdx.x * TILE + i] = iterated(x[blockIdx.x * TILE + i]);
  }
}

__global__ void fixed_tail_waves(const float* x, float* y, int count) {
  ARGUS_REGION("iterate") {
#pragma unroll 1
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS) y[i] = iterated(x[i]);
  }
}

int main(int argc, char** argv) {
  const int ctas = sms(), count = (ctas + 1) * TILE;
  float *x = filled<float>(count), *y = filled<float>(count);
  return run_pair(
      argc, argv, [&] { faulty_tail_waves<<<count / TILE, THREADS>>>(x, y); },
      [&] { fixed_tail_waves<<<ctas, THREADS>>>(x, y, count); }, y, count);
}
