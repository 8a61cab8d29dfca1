"""A normalisation and an activation, written as single operators. The fix compiles them."""

import torch
from pair import run_steps


class Gate(torch.nn.Module):
    def forward(self, x, y):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return torch.sigmoid(x) * x * y + y


if __name__ == "__main__":
    x, y = torch.randn(2, 16384, 2048, device="cuda")
    gate = Gate()
    compiled = torch.compile(Gate())
    run_steps(lambda: gate(x, y), lambda: compiled(x, y))
