"""An autotuned layer norm, with a shared helper, nested regions, an early exit and a host region.

Profile it with `argus run -- python examples/layer_norm.py`.
"""

import torch
import triton
import triton.language as tl

import argus


@triton.jit
def row_mean(values, N):
    return tl.sum(values, 0) / N


@triton.autotune(
    configs=[triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in [(1024, 4), (2048, 4), (4096, 8)]],
    key=["N"],
)
@triton.jit
def layer_norm(x_ptr, weight_ptr, bias_ptr, out_ptr, M, N, eps, BLOCK: tl.constexpr):
    argus.begin("setup")
    row = tl.program_id(0)
    if row >= M:
        return
    x_ptr += row.to(tl.int64) * N
    out_ptr += row.to(tl.int64) * N
    argus.end("setup")
    with argus.region("statistics"):
        with argus.region("mean"):
            total = tl.zeros((BLOCK,), tl.float32)
            for start in range(0, N, BLOCK):
                columns = start + tl.arange(0, BLOCK)
                total += tl.load(x_ptr + columns, mask=columns < N, other=0.0).to(tl.float32)
            mean = row_mean(total, N)
        with argus.region("variance"):
            total = tl.zeros((BLOCK,), tl.float32)
            for start in range(0, N, BLOCK):
                columns = start + tl.arange(0, BLOCK)
                x = tl.load(x_ptr + columns, mask=columns < N, other=0.0).to(tl.float32)
                centred = tl.where(columns < N, x - mean, 0.0)
                total += centred * centred
            variance = row_mean(total, N)
        inverse_deviation = 1 / tl.sqrt(variance + eps)
    with argus.region("normalise"):
        for start in range(0, N, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            inside = columns < N
            x = tl.load(x_ptr + columns, mask=inside).to(tl.float32)
            weight = tl.load(weight_ptr + columns, mask=inside)
            bias = tl.load(bias_ptr + columns, mask=inside)
            tl.store(out_ptr + columns, (x - mean) * inverse_deviation * weight + bias, mask=inside)


def make_inputs(rows=32768, width=4096):
    torch.manual_seed(0)
    return [torch.randn(*shape, device="cuda", dtype=torch.float16) for shape in [(rows, width), (width,), (width,)]]


def launch(x, weight, bias):
    rows, width = x.shape
    out = torch.empty_like(x)
    layer_norm[(rows,)](x, weight, bias, out, rows, width, 1e-5)
    return out


def main():
    x, weight, bias = make_inputs()
    for _ in range(10):
        with argus.region("forward"):
            out = launch(x, weight, bias)
    expected = torch.nn.functional.layer_norm(x, x.shape[1:], weight, bias)
    torch.testing.assert_close(out, expected, atol=1e-2, rtol=1e-2)
    print("layer_norm matches PyTorch")


if __name__ == "__main__":
    main()
