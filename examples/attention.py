"""Flash attention, forward. Profile it with `argus run -- python examples/attention.py`."""

import torch
import triton
import triton.language as tl

import argus


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, scale, S, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1).to(tl.int64) * S * D
    with argus.region("load_q"):
        rows = tl.program_id(0) * BM + tl.arange(0, BM)
        keys = tl.arange(0, BN)
        dims = tl.arange(0, D)
        q = tl.load(q_ptr + head + rows[:, None] * D + dims[None, :])
        row_max = tl.full((BM,), -1e30, tl.float32)
        row_sum = tl.zeros((BM,), tl.float32)
        acc = tl.zeros((BM, D), tl.float32)
    for j in range(0, S, BN):
        with argus.region("load_kv"):
            k = tl.load(k_ptr + head + (j + keys)[None, :] * D + dims[:, None])
            v = tl.load(v_ptr + head + (j + keys)[:, None] * D + dims[None, :])
        with argus.region("qk"):
            scores = tl.dot(q, k)
        with argus.region("softmax"):
            new_max = tl.maximum(row_max, tl.max(scores, 1) * scale)
            weights = tl.exp2(scores * scale - new_max[:, None])
            shrink = tl.exp2(row_max - new_max)
            row_sum = row_sum * shrink + tl.sum(weights, 1)
            acc = acc * shrink[:, None]
            row_max = new_max
        with argus.region("pv"):
            acc = tl.dot(weights.to(tl.bfloat16), v, acc)
    with argus.region("store"):
        tl.store(out_ptr + head + rows[:, None] * D + dims[None, :], (acc / row_sum[:, None]).to(tl.bfloat16))


def make_inputs(heads=32, length=2048, width=128):
    torch.manual_seed(0)
    return [torch.randn(heads, length, width, device="cuda", dtype=torch.bfloat16) for _ in range(3)]


def launch(q, k, v):
    heads, length, width = q.shape
    out = torch.empty_like(q)
    scale = 1.4426950408889634 / width**0.5  # log2(e): the kernel uses exp2
    attention[(length // 128, heads)](q, k, v, out, scale, length, D=width, BM=128, BN=64, num_warps=8, num_stages=3)
    return out


def main():
    q, k, v = make_inputs()
    for _ in range(10):
        out = launch(q, k, v)
    expected = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]
    torch.testing.assert_close(out, expected, atol=2e-3, rtol=2e-2)
    print("attention matches PyTorch")


if __name__ == "__main__":
    main()
