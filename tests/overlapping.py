"""A small program with an overlap, whose time is its own: the clock that times it moves only as it says."""

import json
import subprocess
import sys
import textwrap

PROGRAM = """
import os, sys, time
import torch
import torch.distributed as dist
import argus
from helper import double

now_ns, x, buffer = 0, torch.zeros(8), torch.zeros(8)
time.perf_counter_ns = lambda: now_ns
if "RANK" in os.environ:
    dist.init_process_group("gloo")
RANK = dist.get_rank() if dist.is_initialized() else 0
COSTS_MS = {4: 12, 1: 20, 2: 14, 8: 10}
OPTIONS = dict(vary=x.fill_, shapes=x)

def before(chunks):
    pass

def after(chunks, result):
    return result

CHANGES

def build(chunks):
    def step():
        global now_ns
        now_ns += COSTS_MS[chunks] * 10**6
        before(chunks)
        for to, source in zip(buffer.chunk(chunks), x.chunk(chunks)):
            with argus.region("fetch"):
                to.copy_(source)
                if dist.is_initialized():
                    dist.all_reduce(to)
        with argus.region("work"):
            return after(chunks, double(buffer))
    return step

step = argus.overlap(
    "demo", build, stages={"fetch": "transfer", "work": "compute"}, space={"chunks": list(COSTS_MS)}, **OPTIONS
)
print(f"{RANK} uses {step.choices['chunks']}\\n", end="", flush=True)
TAIL
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()
"""


def write(folder, changes="", tail=""):
    (folder / "helper.py").write_text("def double(values):\n    return 2 * values\n")
    (folder / "program.py").write_text(PROGRAM.replace("CHANGES", textwrap.dedent(changes)).replace("TAIL", tail))


def run(folder, launcher=(sys.executable,)):
    return subprocess.run([*launcher, "program.py"], cwd=folder, capture_output=True, text=True)


def profile(folder):
    file = folder / "argus-profile.json"
    return json.loads(file.read_text())["overlaps"] if file.exists() else None
