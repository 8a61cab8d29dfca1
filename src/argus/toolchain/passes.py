"""Counts the passes that hardware counters take, with CUPTI's host interface, which needs no GPU.

It is a program, so that this CUPTI never meets the one of a process that is being measured:

    python passes.py LIBCUPTI CHIP METRIC...
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence

_RANGE_PROFILER = 0


def count(library: str, chip: str, metrics: Sequence[str]) -> int:
    cupti = ctypes.CDLL(library)

    def call(name: str, *fields: int) -> int:
        """Each takes a structure of 8-byte fields: its size, a null, and then these. The last is its result."""
        words = (ctypes.c_uint64 * (len(fields) + 2))(8 * (len(fields) + 2), 0, *fields)
        if status := getattr(cupti, f"cuptiProfilerHost{name}")(words):
            sys.exit(f"cuptiProfilerHost{name} failed with status {status}")
        return int(words[-1])

    chip_name = ctypes.create_string_buffer(chip.upper().encode())
    names = (ctypes.c_char_p * len(metrics))(*(name.encode() for name in metrics))
    host = call("Initialize", _RANGE_PROFILER, ctypes.addressof(chip_name), 0, 0)
    call("ConfigAddMetrics", host, ctypes.addressof(names), len(names))
    image = ctypes.create_string_buffer(call("GetConfigImageSize", host, 0))
    call("GetConfigImage", host, len(image), ctypes.addressof(image))
    return call("GetNumOfPasses", len(image), ctypes.addressof(image), 0)


if __name__ == "__main__":
    print(count(sys.argv[1], sys.argv[2], sys.argv[3:]))
