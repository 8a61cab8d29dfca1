"""Data-parallel steps in which one rank is late with its data. Without a GPU the ranks run on the CPU.

argus run --signals timeline -- torchrun --nproc-per-node 2 examples/programs/ranks.py [--late RANK]
"""

import argparse
import os
import time

import torch
import torch.distributed as dist

import argus


def join_the_group():
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    rank = int(os.environ["LOCAL_RANK"])
    if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):  # NCCL lets hosts share a GPU, but not ranks
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo")
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl")
    return torch.device("cuda")


def step(weights, delay_s):
    with argus.region("load_batch"):
        time.sleep(delay_s)
        batch = torch.rand(64, 256).to(weights.device)
    with argus.region("compute"):
        gradient = batch.T @ (batch @ weights)
    with argus.region("exchange"):
        dist.all_reduce(gradient)
        weights -= 1e-6 * gradient
        return weights.sum().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--late", type=int, default=1, metavar="RANK", help="the rank that is late; -1 for none")
    late = parser.parse_args().late
    weights = torch.eye(256, device=join_the_group())
    step(weights, 0)
    argus.start()
    for _ in range(10):
        with argus.region("step"):
            step(weights, 0.01 + 0.1 * (dist.get_rank() == late))
    argus.stop()
    dist.destroy_process_group()
