"""A language model's head with GPT-2's vocabulary of 50,257 words. The fix pads that to a multiple of 64."""

import torch
from pair import run_steps

if __name__ == "__main__":
    x = torch.randn(4096, 1024, device="cuda", dtype=torch.bfloat16)
    odd, padded = (torch.nn.Linear(1024, words, bias=False).to(x).requires_grad_(False) for words in (50257, 50304))
    run_steps(lambda: odd(x), lambda: padded(x))
