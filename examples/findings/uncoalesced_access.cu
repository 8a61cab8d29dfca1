// Doubles a row-major matrix. Where neighbouring threads take neighbouring rows, each uses 4 bytes of a 32-byte
// sector. The fix gives them neighbouring columns.
#include "pair.cuh"

constexpr unsigned ROWS = 4096, COLUMNS = 8192, THREADS = 256;

__global__ void faulty_uncoalesced_access(const float* __restrict__ x, float* __restrict__ y) {
  ARGUS_REGION("scale") {
#pragma unroll 4
    for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < ROWS * COLUMNS; i += gridDim.x * THREADS) {
      const unsigned row = i % ROWS, column = i / ROWS;
      y[row * COLUMNS + column] = 2 * x[row * COLUMNS + column];
    }
  }
}

__global__ void fixed_uncoalesced_access(const float* __restrict__ x, float* __restrict__ y) {
  ARGUS_REGION("scale") {
#pragma unroll 4
    for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < ROWS * COLUMNS; i += gridDim.x * THREADS) {
      const unsigned row = i / COLUMNS, column = i % COLUMNS;
      y[row * COLUMNS + column] = 2 * x[row * COLUMNS + column];
    }
  }
}

int main(int argc, char** argv) {
  const int ctas = 4 * sms();
  float *x = filled<float>(ROWS * COLUMNS), *y = filled<float>(ROWS * COLUMNS);
  return run_pair(
      argc, argv, [&] { faulty_uncoalesced_access<<<ctas, THREADS>>>(x, y); },
      [&] { fixed_uncoalesced_access<<<ctas, THREADS>>>(x, y); }, y, ROWS * COLUMNS);
}
