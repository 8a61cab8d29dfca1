"""One rank's timeline, made up for the benchmarks of its analysis."""

import numpy as np
import pyarrow as pa

from argus.capture import timelines

REGION_KERNELS = 10
NAMES = [*(f"kernel{n}" for n in range(29)), "ncclDevKernel_AllReduce_Sum_f32_RING_LL"]


def _named(numbers, names):
    return pa.DictionaryArray.from_arrays(numbers.astype(np.int32), names)


def made_up(kernels, regions, rank):
    """`kernels` has a number for each launch, which picks its name. The regions take turns.

    The host limits it, so that there is a gap to explain before each kernel.
    """
    index, paths = np.arange(len(kernels)), [f"step/layer{n // 4}/part{n % 4}" for n in range(regions)]
    zero, issued = 0 * index, 20_000 * index + np.random.default_rng(rank).integers(0, 2000, len(kernels))
    region = _named(index // REGION_KERNELS % regions, paths)
    calls = {"region": region, "thread": zero + 1, "kind": _named(zero, ["launch"]), "correlation": index + 1}
    calls |= {"name": _named(zero, ["cudaLaunchKernel"]), "start_ns": issued, "end_ns": issued + 3000}
    work = calls | {"kind": _named(zero, ["kernel"]), "name": _named(kernels % len(NAMES), NAMES), "device": zero}
    work |= {"stream": index % 3, "size_bytes": zero, "start_ns": issued + 5000, "end_ns": issued + 15_000}
    first = index[::REGION_KERNELS]
    ranges = {"region": region.take(first), "thread": 0 * first + 1, "start_ns": 20_000 * first}
    ranges["end_ns"] = 20_000 * (first + REGION_KERNELS) - 1000
    return timelines.Tables(*map(pa.table, (ranges, calls, work)))
