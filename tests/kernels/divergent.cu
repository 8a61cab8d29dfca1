// Kernels whose warps diverge, with planted costs: a region's time is in proportion to the steps that it spins.
#include <argus.cuh>

__device__ float offset = 1;
__constant__ float factors[4] = {0.5f, 0.25f, 0.125f, 0.0625f};

template <int COPY>
__device__ __forceinline__ float spin(float x, int steps) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < 16; ++i) x = fmaf(x, 0.5f, 1.0f + COPY);
  }
  return x;
}

__device__ __forceinline__ int thread() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }

__device__ __forceinline__ float& mine(float* data) {
  return data[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x * blockDim.y * blockDim.z + thread()];
}

extern "C" __global__ void one_lane(float* data, int steps) {
  float x = mine(data);
  if (thread() % 32 == 5) {
    ARGUS_REGION("three") x = spin<0>(x, 3 * steps);
  }
  __syncwarp();
  ARGUS_REGION("one") x += spin<1>(x, steps);
  mine(data) = x * factors[blockIdx.x % 4] + offset;
}

extern "C" __global__ void both_ways(float* data, int steps) {
  float x = mine(data);
  if (thread() % 2) {
    ARGUS_REGION("three") x = spin<0>(x, 3 * steps);
  } else {
    ARGUS_REGION("two") x = spin<1>(x, 2 * steps);
  }
  __syncwarp();
  ARGUS_REGION("one") x += spin<2>(x, steps);
  mine(data) = x;
}

extern "C" __global__ void two_exits(float* data, int steps) {
  float x = mine(data);
  if (thread() % 32 == 7) return;
  if (thread() % 4 == 0) {
    ARGUS_REGION("one") atomicAdd(&mine(data), spin<0>(x, steps));
    return;
  }
  ARGUS_REGION("two") x = spin<1>(x, 2 * steps);
  ARGUS_REGION("three") mine(data) = x + spin<2>(x, 3 * steps);
}

extern "C" __global__ void whole_warps(float* data, int steps) {
  float x = mine(data);
  if (threadIdx.x / 32 == 0) {
    ARGUS_REGION("two") x = spin<0>(x, 2 * steps);
  }
  ARGUS_REGION("one") mine(data) = spin<1>(x, steps);
}
