"""How long the report of a large timeline takes. The timeline is made up: two ranks of a training loop. No GPU."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from results_file import write_result

import argus
from argus.capture import timelines
from argus.capture.manifest import Manifest
from argus.capture.store import Capture
from argus.model.timeline import Timeline

SIZES = (200_000, 1_000_000, 2_000_000)
RANKS, STEP_KERNELS, REGION_KERNELS = 2, 1000, 10
NAMES = [*(f"kernel{n}" for n in range(29)), "ncclDevKernel_AllReduce_Sum_f32_RING_LL"]
REGIONS = [f"step/layer{n // 4}/part{n % 4}" for n in range(STEP_KERNELS // REGION_KERNELS)]


def named(numbers, names):
    return pa.DictionaryArray.from_arrays(numbers.astype(np.int32), names)


def tables(kernels, rank):
    """The host limits it, so that there is a gap to explain before each kernel."""
    index, chance = np.arange(kernels), np.random.default_rng(rank)
    zero, issued = 0 * index, 20_000 * index + chance.integers(0, 2000, kernels)
    region = named(index % STEP_KERNELS // REGION_KERNELS, REGIONS)
    calls = {"region": region, "thread": zero + 1, "kind": named(zero, ["launch"]), "correlation": index + 1}
    calls |= {"name": named(zero, ["cudaLaunchKernel"]), "start_ns": issued, "end_ns": issued + 3000}
    work = calls | {"kind": named(zero, ["kernel"]), "name": named(index % len(NAMES), NAMES), "device": zero}
    work |= {"stream": index % 3, "size_bytes": zero, "start_ns": issued + 5000, "end_ns": issued + 15_000}
    first = index[::REGION_KERNELS]
    ranges = {"region": region.take(first), "thread": 0 * first + 1, "start_ns": 20_000 * first}
    ranges["end_ns"] = 20_000 * (first + REGION_KERNELS) - 1000
    return timelines.Tables(*map(pa.table, (ranges, calls, work)))


def store(folder, kernels):
    """Makes the capture, and counts its records."""
    capture, records = Capture.create(folder, Manifest(finished=True)), 0
    for rank in range(RANKS):
        made = tables(kernels // RANKS, rank)
        records += made.ranges.num_rows + made.calls.num_rows + made.activities.num_rows
        timelines.add(capture, Timeline("", "cupti", rank, clock="host"), made)
    capture.commit()
    return records


def trial(kernels):
    with tempfile.TemporaryDirectory() as folder:
        records = store(Path(folder), kernels)
        started = time.process_time()
        str(report := argus.load(folder))
        seconds = time.process_time() - started
    assert sum(m.value for m in report.measurements if m.signal == "gpu.kernels") == kernels
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"records": records, "cpu_seconds": round(seconds, 2), "peak_gb": round(peak_gb, 2)}


def main():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        trials = list(pool.map(trial, SIZES))
    first, *_, last = (each["cpu_seconds"] / each["records"] for each in trials)
    result = trials[-1] | {"cost_per_record_growth": round(last / first, 2), "trials": trials}
    write_result("timeline_analysis", result, ("numpy", "pyarrow"), on_gpu=False)


if __name__ == "__main__":
    main()
