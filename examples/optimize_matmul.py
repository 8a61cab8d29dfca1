"""A task for the optimiser: `argus optimize examples/optimize_matmul.py`."""

import torch
import triton
import triton.language as tl

import argus

M, N, K = 1024, 2304, 4096


@triton.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr):
    tile_m, tile_n = tl.swizzle2d(tl.program_id(1), tl.program_id(0), M // BM, N // BN, GROUP)
    rows, columns = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        with argus.region("load"):
            depth = k + tl.arange(0, BK)
            x = tl.load(a + rows[:, None] * K + depth[None, :])
            y = tl.load(b + depth[:, None] * N + columns[None, :])
        with argus.region("multiply"):
            acc = tl.dot(x, y, acc)
    with argus.region("store"):
        tl.store(c + rows[:, None] * N + columns[None, :], acc.to(tl.bfloat16))


def launch(a, b, **choices):
    c = a.new_empty(M, N)
    matmul[N // choices["BN"], M // choices["BM"]](a, b, c, M, N, K, **choices)
    return c


task = argus.Task(
    launch,
    inputs=lambda: [torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in ((M, K), (K, N))],
    reference=torch.matmul,
    rtol=2e-2,
    atol=0.5,
    space={
        "BM": [64, 128, 256],
        "BN": [64, 128, 256],
        "BK": [32, 64, 128],
        "GROUP": [1, 4, 8],
        "num_warps": [4, 8],
        "num_stages": [2, 3, 4, 5],
    },
    start={"BM": 64, "BN": 64, "BK": 32, "GROUP": 1, "num_warps": 4, "num_stages": 2},
    valid=lambda BM, BN, BK, num_stages, **_: 2 * (BM + BN) * BK * num_stages <= 227 * 1024,
)
