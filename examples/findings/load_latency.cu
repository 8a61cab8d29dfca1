// A sum with few warps. With one 4-byte load in flight for each thread, DRAM idles while they all wait.
// The fix keeps eight 16-byte loads in flight, with the same grid.
#include "pair.cuh"

constexpr int THREADS = 128, UNROLL = 8, ROUNDS = 64;

__device__ __forceinline__ void add_to_total(float sum, int* totals) {
  const int of_warp = __reduce_add_sync(~0u, int(sum));
  if (threadIdx.x % 32 == 0) atomicAdd(totals + blockIdx.x, of_warp);
}

__global__ void faulty_load_latency(const float* x, int* totals) {
  x += size_t(blockIdx.x) * THREADS * 4 * UNROLL * ROUNDS + threadIdx.x;
  float sum = 0;
  ARGUS_REGION("sum") {
#pragma unroll 1
    for (int i = 0; i < 4 * UNROLL * ROUNDS; ++i) sum += x[i * THREADS];
  }
  add_to_total(sum, totals);
}

__global__ void fixed_load_latency(const float4* x, int* totals) {
  x += size_t(blockIdx.x) * THREADS * UNROLL * ROUNDS + threadIdx.x;
  float sum = 0;
  ARGUS_REGION("sum") {
#pragma unroll 1
    for (int round = 0; round < ROUNDS; ++round, x += THREADS * UNROLL) {
      float4 loaded[UNROLL];
      for (int i = 0; i < UNROLL; ++i) loaded[i] = x[i * THREADS];
      for (const float4& each : loaded) sum += each.x + each.y + each.z + each.w;
    }
  }
  add_to_total(sum, totals);
}

int main(int argc, char** argv) {
  const int ctas = 4 * sms();
  const float* x = filled<float>(size_t(ctas) * THREADS * 4 * UNROLL * ROUNDS);
  int* totals = filled<int>(ctas);
  return run_pair(
      argc, argv, [&] { faulty_load_latency<<<ctas, THREADS>>>(x, totals); },
      [&] { fixed_load_latency<<<ctas, THREADS>>>((const float4*)x, totals); }, totals, ctas);
}
