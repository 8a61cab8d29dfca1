"""A step that builds a mask in Python while the GPU waits. The fix builds it once."""

import functools

import torch
from pair import run_steps


def mask_of(size):
    return torch.tensor([[float(column <= row) for column in range(size)] for row in range(size)]).cuda()


def step(mask):
    ((weights @ weights @ weights)[:256, :256] * mask).sum().item()


if __name__ == "__main__":
    weights = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    kept = functools.cache(mask_of)
    run_steps(lambda: step(mask_of(256)), lambda: step(kept(256)))
