// A warp-specialised CUTLASS GEMM for Hopper. It has no markers: docs/cuda.md marks CUTLASS's headers from outside.
//
//   nvcc -std=c++17 -O3 -DNDEBUG -lineinfo -arch=sm_90a --expt-relaxed-constexpr -I$CUTLASS/include cutlass_gemm.cu
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/device/gemm_universal_adapter.h"
#include "cutlass/gemm/kernel/gemm_universal.hpp"

using namespace cute;
using Element = cutlass::half_t;
using Row = cutlass::layout::RowMajor;
using Column = cutlass::layout::ColumnMajor;
using TileShape = Shape<_128, _128, _64>;
using Cluster = Shape<_1, _1, _1>;
using Hopper = cutlass::arch::Sm90;
using TensorOp = cutlass::arch::OpClassTensorOp;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Hopper, TensorOp, TileShape, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Row, 8,
    Element, Row, 8, cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Hopper, TensorOp, Element, Row, 8, Element, Column, 8, float, TileShape, Cluster,
    cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(Epilogue::SharedStorage))>,
    cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

constexpr int M = 4096, N = 4096, K = 2048, LAUNCHES = 6;

static void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "%s failed: %s\n", what, cudaGetErrorString(cudaGetLastError()));
  std::exit(1);
}

// Entries of -1, 0 and 1 keep every sum exact in half precision.
static std::vector<Element> entries(size_t count, uint32_t state) {
  const Element choices[] = {Element(-1), Element(0), Element(1)};
  std::vector<Element> values(count);
  for (Element& value : values) value = choices[((state = state * 1664525u + 1013904223u) >> 16) % 3];
  return values;
}

static Element* on_device(const std::vector<Element>& values) {
  Element* pointer;
  require(cudaMalloc(&pointer, values.size() * sizeof(Element)) == cudaSuccess, "cudaMalloc");
  cudaMemcpy(pointer, values.data(), values.size() * sizeof(Element), cudaMemcpyHostToDevice);
  return pointer;
}

int main() {
  std::vector<Element> a = entries(size_t(M) * K, 1), b = entries(size_t(N) * K, 2), d(size_t(M) * N, Element(0));
  Element* result = on_device(d);
  Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                            {M, N, K, 1},
                            {on_device(a), {int64_t(K), {}, 0}, on_device(b), {int64_t(K), {}, 0}},
                            {{1.0f, 0.0f}, nullptr, {}, result, {int64_t(N), {}, 0}}};
  Gemm gemm;
  require(gemm.initialize(arguments) == cutlass::Status::kSuccess, "initialize");
  for (int launch = 0; launch < LAUNCHES; ++launch) require(gemm.run() == cutlass::Status::kSuccess, "the launch");
  require(cudaMemcpy(d.data(), result, d.size() * sizeof(Element), cudaMemcpyDeviceToHost) == cudaSuccess, "the GEMM");

  uint32_t checksum = 0;
  for (Element value : d) checksum = checksum * 31 + value.raw();
  for (size_t at = 0; at < d.size(); at += 16381) {
    float expected = 0;
    for (int k = 0; k < K; ++k) expected += float(a[at / N * K + k]) * float(b[at % N * K + k]);
    require(float(d[at]) == expected, "the comparison with the host");
  }
  std::printf("cutlass_gemm: checksum %08x, matches the host\n", checksum);
}
