"""A GEMM of bfloat16 matrices. Widened to float32 for precision's sake, its products leave the tensor cores.

The fix keeps the operands as they are: their products are exact in the float32 accumulator anyway.
"""

import torch
import triton
import triton.language as tl
from pair import run_pair

import argus

SIZE, GROUP = tl.constexpr(4096), tl.constexpr(8)


@triton.jit
def multiply(a_ptr, b_ptr, c_ptr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, WIDEN: tl.constexpr):
    band = GROUP * (SIZE // BN)
    for tile in range(tl.program_id(0), (SIZE // BM) * (SIZE // BN), tl.num_programs(0)):
        rows = (tile // band * GROUP + tile % GROUP) * BM + tl.arange(0, BM)
        columns = tile % band // GROUP * BN + tl.arange(0, BN)
        a_tile = a_ptr + rows[:, None] * SIZE + tl.arange(0, BK)[None, :]
        b_tile = b_ptr + tl.arange(0, BK)[:, None] * SIZE + columns[None, :]
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, SIZE, BK):
            with argus.region("load"):
                a = tl.load(a_tile + k)
                b = tl.load(b_tile + k * SIZE)
            with argus.region("multiply"):
                if WIDEN:
                    acc = tl.dot(a.to(tl.float32), b.to(tl.float32), acc, input_precision="ieee")
                else:
                    acc = tl.dot(a, b, acc)
        with argus.region("store"):
            tl.store(c_ptr + rows[:, None] * SIZE + columns[None, :], acc.to(tl.bfloat16))


@triton.jit
def faulty_idle_tensor_cores(a_ptr, b_ptr, c_ptr):
    multiply(a_ptr, b_ptr, c_ptr, 128, 64, 16, True)


@triton.jit
def fixed_idle_tensor_cores(a_ptr, b_ptr, c_ptr):
    multiply(a_ptr, b_ptr, c_ptr, 128, 256, 64, False)


def versions():
    torch.manual_seed(0)
    a, b = (torch.randn(SIZE.value, SIZE.value, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    sms = torch.cuda.get_device_properties(a.device).multi_processor_count

    def launch(kernel):
        c = torch.empty_like(a)
        kernel[(sms,)](a, b, c, num_warps=8, num_stages=3)
        return c

    return lambda: launch(faulty_idle_tensor_cores), lambda: launch(fixed_idle_tensor_cores)


if __name__ == "__main__":
    run_pair(*versions())
