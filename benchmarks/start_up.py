"""What Argus costs a program that isn't measured, and how soon its command answers. No GPU."""

import subprocess
import sys
import time
import timeit
from pathlib import Path
from statistics import median

from results_file import write_result

import argus

ROUNDS, CALLS = 21, 20_000
IMPORT = "import time; start = time.perf_counter(); import argus; print(time.perf_counter() - start)"
# Each statement, and its number of markers.
MARKERS = {
    "region": ("with argus.region('step'): pass", 1),
    "decorator": ("decorated()", 1),
    "begin_or_end": ("argus.begin('step'); argus.end('step')", 2),
    "tag": ("argus.tag('layer', 7)", 1),
    "empty_context_manager": ("with contextlib.nullcontext(): pass", 1),
}


def help_s():
    start = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("argus"), "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def marker_ns():
    """With PyTorch's compiler and Triton loaded, which is when they cost most."""
    import torch._dynamo  # noqa: F401
    import triton  # noqa: F401

    names = {"argus": argus, "decorated": argus.region("step")(int)}
    timers = {name: timeit.Timer(text, "import contextlib", globals=names) for name, (text, _) in MARKERS.items()}
    return {n: round(median(t.repeat(ROUNDS, CALLS)) / CALLS / MARKERS[n][1] * 1e9) for n, t in timers.items()}


def main():
    imports_s = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(ROUNDS)]
    result = {
        "import_ms": round(median(imports_s) * 1e3, 1),
        "help_ms": round(median(help_s() for _ in range(ROUNDS)) * 1e3, 1),
        "idle_marker_ns": marker_ns(),
    }
    write_result("start_up", result, on_gpu=False)


if __name__ == "__main__":
    main()
