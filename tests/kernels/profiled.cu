// Kernels whose counts follow from their source, for Nsight Compute reports that Argus didn't ask for.
#include <argus.cuh>

constexpr int CTAS = 264, THREADS = 256, STRIDE = 8;

__global__ void gather(const float* in, float* out) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  float value;
  ARGUS_REGION("strided") {
    value = in[at * STRIDE];
  }
  ARGUS_REGION("coalesced") {
    out[at] = value;
  }
}

template <int STEPS>
__global__ void iterate(float* values) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  float value = values[at];
#pragma unroll
  for (int step = 0; step < STEPS; ++step)
    value = fmaf(value, value, 0.25f);
  values[at] = value;
}

static float *in, *out;
static cudaStream_t streams[2];

extern "C" void prepare() {
  cudaMalloc(&in, CTAS * THREADS * STRIDE * sizeof(float));
  cudaMalloc(&out, CTAS * THREADS * sizeof(float));
  for (auto& stream : streams) cudaStreamCreate(&stream);
}

extern "C" void launch_gather(int stream, int ctas) { gather<<<ctas, THREADS, 0, streams[stream]>>>(in, out); }
extern "C" void launch_iterate(int stream) { iterate<16><<<CTAS, THREADS, 0, streams[stream]>>>(out); }
extern "C" int finish() { return cudaDeviceSynchronize(); }
