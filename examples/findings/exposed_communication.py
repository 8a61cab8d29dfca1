"""Gradient accumulation over two ranks, with an all-reduce after every micro-batch that nothing runs beside.

The fix sums locally and reduces once, as DistributedDataParallel's `no_sync` does. That helps even where the ranks
share one GPU and take turns on it, and so can't overlap anything.

argus run --signals timeline --wait-for-start -- torchrun --nproc-per-node 2 exposed_communication.py faulty
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from pair import chosen, timed

import argus

sys.path.append(str(Path(__file__).resolve().parent.parent / "programs"))
from ranks import join_the_group

MICRO_BATCHES, LAYERS, SIZE = 32, 24, 4096


def gradient_of(weights):
    with argus.region("compute"):
        for _ in range(LAYERS):
            gradient = weights @ weights
        return gradient[: SIZE // 4].float()


def reduced(gradient):
    with argus.region("exchange"):
        dist.all_reduce(gradient)
        return gradient


def faulty(weights):
    return sum(reduced(gradient_of(weights)) for _ in range(MICRO_BATCHES))


def fixed(weights):
    return reduced(sum(gradient_of(weights) for _ in range(MICRO_BATCHES)))


if __name__ == "__main__":
    which = chosen()
    weights = torch.eye(SIZE, device=join_the_group(), dtype=torch.bfloat16)
    reduced(gradient_of(weights)).sum().item()
    if which is None:
        times = timed(lambda: faulty(weights), lambda: fixed(weights), repeats=3)
        print(times * (dist.get_rank() == 0))
    else:
        argus.start()
        for step in 2 * {"faulty": [faulty], "fixed": [fixed], "both": [faulty, fixed]}[which]:
            step(weights).sum().item()
        argus.stop()
    dist.destroy_process_group()
