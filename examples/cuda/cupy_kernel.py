"""A CuPy kernel, which NVRTC compiles while the program runs: `argus run -- python cupy_kernel.py`."""

import numpy as np

from argus.cli.include_dir import FOLDER

SIZE, TILE, LAUNCHES = 4001, 16, 6
SOURCE = r"""
#include <argus.cuh>

constexpr int TILE = 16, RADIUS = 2, WIDE = TILE + 2 * RADIUS;

extern "C" __global__ void blur(const float* image, float* result, int size) {
  __shared__ float tile[WIDE][WIDE];
  const int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
  ARGUS_REGION("load") {
    for (int i = threadIdx.y * TILE + threadIdx.x; i < WIDE * WIDE; i += TILE * TILE) {
      const int y = top + i / WIDE - RADIUS, x = left + i % WIDE - RADIUS;
      tile[i / WIDE][i % WIDE] = 0 <= y && y < size && 0 <= x && x < size ? image[y * size + x] : 0;
    }
    __syncthreads();
  }
  if (left + threadIdx.x >= size || top + threadIdx.y >= size) return;
  float sum = 0;
  ARGUS_REGION("stencil") {
    for (int y = 0; y <= 2 * RADIUS; ++y)
      for (int x = 0; x <= 2 * RADIUS; ++x) sum += tile[threadIdx.y + y][threadIdx.x + x];
  }
  ARGUS_REGION("store") result[(top + threadIdx.y) * size + left + threadIdx.x] = sum / 25;
}
"""


def main():
    import cupy

    blur = cupy.RawKernel(SOURCE, "blur", options=("-lineinfo", f"-I{FOLDER}"))
    on_host = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    image = cupy.asarray(on_host)
    result = cupy.empty_like(image)
    tiles = -(-len(image) // TILE)
    for _ in range(LAUNCHES):
        blur((tiles, tiles), (TILE, TILE), (image, result, np.int32(len(image))))
    padded = np.pad(on_host[-200:], 2)
    expected = sum(padded[y : y + 200, x : x + len(image)] for y in range(5) for x in range(5)) / 25
    np.testing.assert_allclose(result.get()[-198:], expected[2:], rtol=1e-5)
    print("blur: matches NumPy")


if __name__ == "__main__":
    main()
