"""Runs a program's steps, and prints their results and the time of a steady one."""

import argparse
import contextlib
import json
import time

import torch

WARM_UP = 4


def run_steps(step):
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--torch-profiler", metavar="FILE", help="writes a trace of torch.profiler")
    options, _ = parser.parse_known_args()
    with torch.profiler.profile() if options.torch_profiler else contextlib.nullcontext() as profiler:
        results = [step() for _ in range(WARM_UP)]
        torch.cuda.synchronize()
        start = time.perf_counter()
        results += [step() for _ in range(options.steps - WARM_UP)]
        torch.cuda.synchronize()
        step_us = (time.perf_counter() - start) * 1e6 / (options.steps - WARM_UP)
    if profiler:
        profiler.export_chrome_trace(options.torch_profiler)
    print(json.dumps({"step_us": step_us, "results": [float(each) for each in results]}))
