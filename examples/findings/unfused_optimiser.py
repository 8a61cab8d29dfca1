"""Adam over large parameters, with several kernels for each update. The fix has one."""

import torch
from pair import run_steps

if __name__ == "__main__":
    parameters = [torch.nn.Parameter(torch.randn(4096, 4096, device="cuda")) for _ in range(8)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    run_steps(torch.optim.Adam(parameters).step, torch.optim.Adam(parameters, fused=True).step)
