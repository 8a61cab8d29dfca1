"""Records torch.profiler traces of two ranks that share one GPU, with and without a planted straggler.

torchrun --standalone --nproc-per-node 2 scripts/record_ranks.py tests/recorded/ranks
"""

import gzip
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, record_function

STEPS, DELAY_S, DELAY_CYCLES = 6, 0.05, 100_000_000
RANK = int(os.environ["RANK"])


def step(weights, gradients, delay):
    with record_function("step"):
        with record_function("prepare"):
            time.sleep(DELAY_S if delay == "host" else 0.001)
        with record_function("compute"):
            weights @ weights
            if delay == "gpu":
                torch.cuda._sleep(DELAY_CYCLES)
        with record_function("reduce"):
            dist.all_reduce(gradients)
        gradients[0].item()


def record(folder, device, delay):
    weights, gradients = torch.ones(256, 256, device=device), torch.zeros(1 << 20, device=device)
    step(weights, gradients, delay)
    with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (device == "cuda")]) as profiler:
        for _ in range(STEPS):
            step(weights, gradients, delay if RANK == 1 else "even")
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        (folder / f"{device}-{delay}-{RANK}.json.gz").write_bytes(gzip.compress(Path(file.name).read_bytes(), mtime=0))


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
    os.environ |= {"NCCL_HOSTID": f"rank{RANK}", "NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    dist.init_process_group("cpu:gloo,cuda:nccl")
    for device, delay in (("cuda", "even"), ("cuda", "host"), ("cuda", "gpu"), ("cpu", "even"), ("cpu", "host")):
        record(folder, device, delay)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
