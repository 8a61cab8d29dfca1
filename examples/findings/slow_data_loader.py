"""A DataLoader that reads its samples between two steps. The fix has workers read them meanwhile."""

import functools
import time

import torch
from pair import run_steps


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        time.sleep(0.001)  # as a read from a network's storage does
        return torch.full((8192,), float(index), dtype=torch.bfloat16)


@functools.cache
def batches(workers):
    return iter(torch.utils.data.DataLoader(Samples(), batch_size=8, num_workers=workers))


def step(workers):
    (next(batches(workers)).cuda() @ (weights @ weights @ weights)).sum().item()


if __name__ == "__main__":
    weights = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    run_steps(lambda: step(0), lambda: step(6))
