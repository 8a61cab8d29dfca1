"""Attention by the FlashAttention-2 kernel that PyTorch has for sm_80. The fix takes cuDNN's, which uses wgmma."""

import torch
from pair import run_steps


def step(backend):
    with torch.nn.attention.sdpa_kernel(backend):
        torch.nn.functional.scaled_dot_product_attention(q, k, v)


if __name__ == "__main__":
    q, k, v = torch.randn(3, 4, 16, 4096, 128, device="cuda", dtype=torch.bfloat16)
    backends = torch.nn.attention.SDPBackend
    run_steps(lambda: step(backends.FLASH_ATTENTION), lambda: step(backends.CUDNN_ATTENTION))
