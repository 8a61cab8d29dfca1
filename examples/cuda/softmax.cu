// A stand-alone program: the softmax of each row of a matrix, in three marked phases.
//
//   nvcc -O3 -lineinfo -arch=sm_90 -I"$(argus include-dir)" softmax.cu -o softmax && argus run -- ./softmax
#include <argus.cuh>

#include <cmath>
#include <cstdio>
#include <vector>

constexpr int ROWS = 8192, COLUMNS = 4000, LAUNCHES = 6;

__constant__ float temperature;

// Its two calls become two regions: max/reduce and sum/reduce.
template <int THREADS, class Combine>
__device__ __forceinline__ float across_block(float value, float* partial, Combine combine) {
  ARGUS_REGION("reduce") {
    for (int lanes = 16; lanes > 0; lanes /= 2) value = combine(value, __shfl_xor_sync(~0u, value, lanes));
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < THREADS / 32; ++warp) value = combine(value, partial[warp]);
  }
  return value;
}

template <int THREADS>
__global__ void softmax(const float* input, float* output, int columns) {
  __shared__ float row[COLUMNS], maxima[THREADS / 32], sums[THREADS / 32];
  input += size_t(blockIdx.x) * columns;
  output += size_t(blockIdx.x) * columns;
  float largest = -INFINITY, sum = 0;

  ARGUS_REGION("max") {
    for (int i = threadIdx.x; i < columns; i += THREADS) largest = fmaxf(largest, row[i] = input[i]);
    largest = across_block<THREADS>(largest, maxima, [](float a, float b) { return fmaxf(a, b); });
  }
  ARGUS_REGION("sum") {
    for (int i = threadIdx.x; i < columns; i += THREADS) sum += row[i] = __expf((row[i] - largest) * temperature);
    sum = across_block<THREADS>(sum, sums, [](float a, float b) { return a + b; });
  }
  ARGUS_BEGIN("store");
  const float scale = __frcp_rn(sum);
  for (int i = threadIdx.x; i < columns; i += THREADS) output[i] = row[i] * scale;
  ARGUS_END("store");
}

int main() {
  std::vector<float> input(size_t(ROWS) * COLUMNS), output(input.size());
  for (size_t i = 0; i < input.size(); ++i) input[i] = float(i * 2654435761u % 1021) / 128;
  const size_t bytes = input.size() * sizeof(float);
  const float half = 0.5f;
  float *device_input, *device_output;
  cudaMalloc(&device_input, bytes);
  cudaMalloc(&device_output, bytes);
  cudaMemcpy(device_input, input.data(), bytes, cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(temperature, &half, sizeof half);
  for (int launch = 0; launch < LAUNCHES; ++launch) softmax<256><<<ROWS, 256>>>(device_input, device_output, COLUMNS);
  cudaMemcpy(output.data(), device_output, bytes, cudaMemcpyDeviceToHost);
  if (cudaError_t error = cudaGetLastError()) {
    std::fprintf(stderr, "softmax: %s\n", cudaGetErrorString(error));
    return 1;
  }

  for (size_t first = 0; first < input.size(); first += size_t(COLUMNS) * 61) {
    double sum = 0;
    for (int i = 0; i < COLUMNS; ++i) sum += std::exp(double(input[first + i]) * half);
    for (int i = 0; i < COLUMNS; ++i) {
      if (!(std::abs(output[first + i] * sum / std::exp(double(input[first + i]) * half) - 1) < 1e-4)) {
        std::fprintf(stderr, "softmax: element %zu is wrong\n", first + i);
        return 1;
      }
    }
  }
  std::printf("softmax: matches the host\n");
}
