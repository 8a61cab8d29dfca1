"""Records, on a GPU, the files of other profilers that the tests import.

    python scripts/record_imports.py [FOLDER]

Each is stored with its host name and paths replaced. `torch_totals.json` has torch's own sums for its trace.
"""

import gzip
import json
import multiprocessing
import os
import re
import shutil
import socket
import sys
from collections import Counter
from pathlib import Path

import torch
import triton
import triton.language as tl
import triton.profiler as proton
import triton.profiler.language as pl
from torch.profiler import ProfilerActivity, profile, record_function, schedule

RECORDED = Path(__file__).resolve().parent.parent / "tests/recorded/imports"
NEUTRAL = Path("/tmp/argus-fixtures/imports")
BLOCK, TILES, CTAS = 256, 3, 2
REGIONS = ("load/batch", "forward", "model", "side", "read")


@triton.jit
def scale(x, out, tiles, BLOCK: tl.constexpr):
    with pl.scope("tiles"):
        for tile in range(tiles):
            at = (tl.program_id(0) * tiles + tile) * BLOCK + tl.arange(0, BLOCK)
            with pl.scope("load"):
                values = tl.load(x + at)
            with pl.scope("store"):
                tl.store(out + at, values * 2)


def record_torch():
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8)).cuda()
    batch, static = torch.rand(64, 256).pin_memory(), torch.zeros(1024, device="cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    static.add_(1).mul_(2).sin_()
    with torch.cuda.graph(graph):
        static.add_(1).mul_(2).sin_()

    def step():
        with record_function("load/batch"):
            x = batch.cuda(non_blocking=True)
        with record_function("forward"):
            with record_function("model"):
                y = model(x)
            loss = y.square().mean()
        with record_function("backward"):
            loss.backward()
        with record_function("side"), torch.cuda.stream(side):
            torch.ones(1 << 20, device="cuda").cos_()
        with record_function("replay"):
            graph.replay()
        with record_function("read"):
            loss.item()
        torch.cuda.synchronize()

    step()
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    with profile(activities=activities, schedule=schedule(wait=0, warmup=1, active=2, repeat=1)) as profiler:
        for _ in range(3):
            step()
            profiler.step()
    profiler.export_chrome_trace("torch.json")
    counts, times_ns = Counter(), Counter()
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation():
            kind = {"Memcpy": "copy", "Memset": "memset"}.get(event.name().split()[0], "kernel")
            counts[kind] += 1
            times_ns[kind] += event.duration_ns()
    regions_us = {
        row.key: row.device_time_total
        for row in profiler.key_averages()
        if row.key in REGIONS and row.device_type == torch.autograd.DeviceType.CPU
    }
    totals = {"torch": torch.__version__, "counts": counts, "times_ns": times_ns, "regions_us": regions_us}
    Path("torch_totals.json").write_text(json.dumps(totals, indent=2) + "\n")


def record_proton(name, **options):
    x, out = (torch.rand(CTAS * TILES * BLOCK, device="cuda") for _ in range(2))
    out.copy_(x.sin())
    torch.cuda.synchronize()
    session = proton.start(name, **options)
    try:
        for _ in range(2):
            with proton.scope("step"):
                with proton.scope("scaling", {"bytes": 2 * x.nbytes}):
                    scale[(CTAS,)](x, out, TILES, BLOCK=BLOCK, num_warps=2)
                x.sin()
        scale[(CTAS,)](x, out, TILES, BLOCK=BLOCK, num_warps=2)
        torch.cuda.synchronize()
    finally:
        proton.finalize(session)


def store(destination):
    destination.mkdir(parents=True, exist_ok=True)
    for file in NEUTRAL.iterdir():
        text = file.read_text().replace(socket.gethostname(), "host")
        text = re.sub(r'(?<=")/[^" ]*/', "/tmp/argus-fixtures/", text)
        if file.name == "torch_totals.json":
            (destination / file.name).write_text(text)
        else:
            (destination / f"{file.name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def record(tool):
    if tool == "torch":
        record_torch()
    elif tool == "proton":
        record_proton("kernels")
        record_proton("kernels", data="trace")
        record_proton("python", context="python", hook="triton")
    elif tool == "samples":
        record_proton("samples", backend="cupti", mode="pcsampling")
    else:
        pl.enable_semantic("triton")
        record_proton("scopes", backend="instrumentation")
        record_proton("scopes", backend="instrumentation", data="trace")


def main():
    """CUPTI has one subscriber a process, so each tool gets its own."""
    destination = Path(sys.argv[1]).resolve() if sys.argv[1:] else RECORDED
    shutil.rmtree(NEUTRAL, ignore_errors=True)
    NEUTRAL.mkdir(parents=True)
    os.chdir(NEUTRAL)
    failed = False
    for tool in ("torch", "proton", "instrumentation", "samples"):
        process = multiprocessing.get_context("fork").Process(target=record, args=(tool,))
        process.start()
        process.join()
        failed |= process.exitcode != 0
        store(destination)
    return failed


if __name__ == "__main__":
    sys.exit(main())
