// The kernel of torch_extension.py. Without PyTorch's headers it compiles in seconds.
#include <argus.cuh>
#include <cuda_bf16.h>

constexpr int THREADS = 256;

__device__ __forceinline__ float warp_sum(float value) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

template <class T>
__global__ void rms_norm(const T* x, const T* weight, T* y, int columns) {
  __shared__ float partial[THREADS / 32];
  x += size_t(blockIdx.x) * columns;
  y += size_t(blockIdx.x) * columns;
  float squares = 0;

  ARGUS_REGION("squares") {
    for (int i = threadIdx.x; i < columns; i += THREADS) squares += float(x[i]) * float(x[i]);
  }
  ARGUS_REGION("reduce") {
    squares = warp_sum(squares);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
    __syncthreads();
    squares = warp_sum(threadIdx.x % 32 < THREADS / 32 ? partial[threadIdx.x % 32] : 0);
  }
  ARGUS_REGION("scale") {
    const float factor = rsqrtf(squares / columns + 1e-6f);
    for (int i = threadIdx.x; i < columns; i += THREADS) y[i] = T(float(x[i]) * factor * float(weight[i]));
  }
}

extern "C" void launch_rms_norm(const void* x, const void* weight, void* y, int rows, int columns, void* stream) {
  using T = __nv_bfloat16;
  rms_norm<<<rows, THREADS, 0, cudaStream_t(stream)>>>((const T*)x, (const T*)weight, (T*)y, columns);
}
