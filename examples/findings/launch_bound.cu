// A thousand steps, each shorter than the call that launches it. The fix launches them all as one CUDA graph.
#include "pair.cuh"

constexpr int STEPS = 1000, THREADS = 256;

__global__ void step(float* x) { x[threadIdx.x] += 1; }

int main(int argc, char** argv) {
  float* x = filled<float>(THREADS);
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  const auto eager = [&] {
    for (int i = 0; i < STEPS; ++i) step<<<1, THREADS, 0, stream>>>(x);
  };

  cudaGraphExec_t steps = nullptr;
  const auto replay = [&] {
    if (!steps) {
      cudaGraph_t graph;
      check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
      eager();
      check(cudaStreamEndCapture(stream, &graph));
      check(cudaGraphInstantiate(&steps, graph));
    }
    check(cudaGraphLaunch(steps, stream));
  };
  return run_pair(argc, argv, eager, replay, x, THREADS);
}
