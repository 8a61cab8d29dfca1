// Transposes 16-bit values through a tile in shared memory. With rows of 128 bytes, a whole column lies in one bank,
// and a warp reads it in 32 passes. The fix pads each row by one bank.
#include "pair.cuh"

constexpr int SIZE = 8192, TILE = 64, THREADS = 256, TILES = SIZE / TILE;

template <int PADDING>
__device__ __forceinline__ void transpose(const short* __restrict__ x, short* __restrict__ y) {
  __shared__ short tile[TILE][TILE + PADDING];
  const int lane = threadIdx.x % TILE, first = threadIdx.x / TILE;
  for (int number = blockIdx.x; number < TILES * TILES; number += gridDim.x) {
    const int top = number / TILES * TILE, left = number % TILES * TILE;
    ARGUS_REGION("read_rows") {
#pragma unroll
      for (int i = 0; i < TILE; i += THREADS / TILE) tile[first + i][lane] = x[(top + first + i) * SIZE + left + lane];
      __syncthreads();
    }
    ARGUS_REGION("write_columns") {
#pragma unroll
      for (int i = 0; i < TILE; i += THREADS / TILE) y[(left + first + i) * SIZE + top + lane] = tile[lane][first + i];
      __syncthreads();
    }
  }
}

__global__ void faulty_bank_conflicts(const short* x, short* y) { transpose<0>(x, y); }

__global__ void fixed_bank_conflicts(const short* x, short* y) { transpose<2>(x, y); }

int main(int argc, char** argv) {
  const int ctas = 4 * sms();
  short *x = filled<short>(SIZE * SIZE), *y = filled<short>(SIZE * SIZE);
  return run_pair(
      argc, argv, [&] { faulty_bank_conflicts<<<ctas, THREADS>>>(x, y); },
      [&] { fixed_bank_conflicts<<<ctas, THREADS>>>(x, y); }, y, SIZE * SIZE);
}
