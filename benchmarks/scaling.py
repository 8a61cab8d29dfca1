"""How a report's time and memory grow at ten times the launches, host regions and ranks. No GPU.

The timelines are made up. A growth of 10 is linear. With ten times the ranks, there are ten times the launches too.
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from made_up_timeline import REGION_KERNELS, made_up
from results_file import write_result

import argus
from argus.capture import timelines
from argus.capture.manifest import Manifest
from argus.capture.store import Capture
from argus.model.timeline import Timeline

USUAL = {"launches": 20_000, "regions": 200, "ranks": 8}


def tables(launches, regions, rank):
    """Each region has three kernels of its own."""
    index = np.arange(launches)
    return made_up(index // REGION_KERNELS % regions * 3 + index % 3, regions, rank)


def store(folder, sizes):
    capture = Capture.create(folder, Manifest(finished=True))
    for rank in range(sizes["ranks"]):
        made = tables(sizes["launches"], sizes["regions"], rank)
        timelines.add(capture, Timeline("", "cupti", rank, clock="host"), made)
    capture.commit()


def cost(folder, sizes):
    """Beyond what the imports take."""
    load, before = argus.load, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    started = time.process_time()
    str(report := load(folder))
    seconds, peak_kb = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    assert sum(m.value for m in report.measurements if m.signal == "gpu.kernels") == sizes["launches"] * sizes["ranks"]
    return {"cpu_seconds": round(seconds, 2), "peak_mb": round(peak_kb / 1024, 1)}


def trial(sizes):
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        pool.submit(store, Path(folder), sizes).result()
        return pool.submit(cost, Path(folder), sizes).result()


def main():
    usual, *larger = map(trial, [USUAL, *(USUAL | {name: 10 * size} for name, size in USUAL.items())])
    growths = {
        name: {
            "time": round(own["cpu_seconds"] / usual["cpu_seconds"], 1),
            "memory": round(own["peak_mb"] / usual["peak_mb"], 1),
        }
        for name, own in zip(USUAL, larger, strict=True)
    }
    write_result(
        "scaling", {"growth_at_ten_times": growths, "usual": USUAL | usual}, ("numpy", "pyarrow"), on_gpu=False
    )


if __name__ == "__main__":
    main()
