"""A persistent GEMM: one CTA to an SM, each looping over tiles. Run `argus run -- python examples/gemm.py`."""

import torch
import triton
import triton.language as tl

import argus

GROUP = tl.constexpr(8)  # tile rows that are walked together, so that they share columns of B in L2


@triton.jit
def gemm(a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SMS: tl.constexpr):
    tiles_m = tl.cdiv(M, BM)
    tiles_n = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tiles_m * tiles_n, SMS):
        with argus.region("setup"):
            tile_m = tile // (GROUP * tiles_n) * GROUP + tile % GROUP
            tile_n = tile % (GROUP * tiles_n) // GROUP
            rows = tile_m * BM + tl.arange(0, BM)
            columns = tile_n * BN + tl.arange(0, BN)
            depth = tl.arange(0, BK)
            a_tile = a_ptr + rows[:, None] * K + depth[None, :]
            b_tile = b_ptr + depth[:, None] * N + columns[None, :]
            acc = tl.zeros((BM, BN), tl.float32)
        for _ in range(0, K // BK):
            with argus.region("load"):
                a = tl.load(a_tile)
                b = tl.load(b_tile)
                a_tile += BK
                b_tile += BK * N
            with argus.region("mma"):
                acc = tl.dot(a, b, acc)
        with argus.region("store"):
            tl.store(c_ptr + rows[:, None] * N + columns[None, :], acc.to(tl.bfloat16))


def make_inputs(size=4096):
    torch.manual_seed(0)
    return [torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for _ in range(2)]


def launch(a, b):
    (m, k), n = a.shape, b.shape[1]
    assert m % 1024 == 0 and n % 256 == 0 and k % 64 == 0, "the kernel has no masks"
    c = torch.empty(m, n, device=a.device, dtype=a.dtype)
    sms = torch.cuda.get_device_properties(a.device).multi_processor_count
    gemm[(sms,)](a, b, c, m, n, k, BM=128, BN=256, BK=64, SMS=sms, num_warps=8, num_stages=3)
    return c


def main():
    a, b = make_inputs()
    for _ in range(10):
        c = launch(a, b)
    torch.testing.assert_close(c, a @ b, atol=1e-1, rtol=2e-2)
    print("gemm matches PyTorch")


if __name__ == "__main__":
    main()
