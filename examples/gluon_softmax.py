"""A row softmax in Gluon. Profile it with `argus run -- python examples/gluon_softmax.py`."""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import argus


@gluon.jit
def softmax(x_ptr, out_ptr, N: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([4], [32], [8], [0])
    offsets = gl.program_id(0) * N + gl.arange(0, N, layout=layout)
    with argus.region("load"):
        x = gl.load(x_ptr + offsets)
    with argus.region("max"):
        x -= gl.max(x, 0)
    with argus.region("exp"):
        weights = gl.exp(x)
        total = gl.sum(weights, 0)
    with argus.region("store"):
        gl.store(out_ptr + offsets, weights / total)


def make_inputs(rows=32768, width=4096):
    torch.manual_seed(0)
    return [torch.randn(rows, width, device="cuda")]


def launch(x):
    out = torch.empty_like(x)
    softmax[(x.shape[0],)](x, out, N=x.shape[1], num_warps=8)
    return out


def main():
    (x,) = make_inputs()
    for _ in range(10):
        out = launch(x)
    torch.testing.assert_close(out, torch.softmax(x, 1))
    print("softmax matches PyTorch")


if __name__ == "__main__":
    main()
