"""A loop that reads each part's result before it launches the next. The fix reads them all at the end."""

import torch
from pair import run_steps


def faulty():
    return sum((weights @ weights)[0, 0].item() for _ in range(40))


def fixed():
    return torch.stack([(weights @ weights)[0, 0] for _ in range(40)]).sum().item()


if __name__ == "__main__":
    weights = torch.randn(2048, 2048, device="cuda", dtype=torch.bfloat16)
    run_steps(faulty, fixed)
