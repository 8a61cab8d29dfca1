"""Linear layers in float32, which PyTorch keeps off the tensor cores by default. The fix allows TF32."""

import torch
from pair import run_steps


def step(precision):
    torch.set_float32_matmul_precision(precision)
    model(x)


if __name__ == "__main__":
    model = (
        torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, bias=False) for _ in range(3))).cuda().requires_grad_(False)
    )
    x = torch.randn(2048, 4096, device="cuda")
    run_steps(lambda: step("highest"), lambda: step("high"))
