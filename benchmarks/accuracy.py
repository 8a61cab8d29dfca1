"""`argus run` against ground truth that comes from no probe.

A spin lasts a set number of cycles. The other costs are the difference in CUPTI's time between the unprobed kernel with
and without the planted region, at the clock rate that two spins give.

python benchmarks/accuracy.py
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import planted_costs as planted
from harness import interleaved_us
from results_file import write_result

import argus

ROUNDS = 9
CALIBRATION_CYCLES = 8_000_000


def difference_us(kernel, longer, shorter):
    for warm_up in (longer, shorter):
        warm_up()
    times = interleaved_us(kernel, {"longer": longer, "shorter": shorter}, ROUNDS)
    return median(times["longer"]) - median(times["shorter"])


def truths():
    """For each case: the region's path, the scope to look in, and the true cycles of one warp."""
    launches = planted.Launches()
    spins = (functools.partial(launches.spin, cycles) for cycles in (2 * CALIBRATION_CYCLES, CALIBRATION_CYCLES))
    cycles_per_us = 1.25 * CALIBRATION_CYCLES / difference_us("one_slow_cta", *spins)
    cases = {}
    for name, (kind, size) in planted.SERIAL.items():
        pair = (functools.partial(launches.serial, kind, each) for each in (size, 0))
        cases[name] = f"{name}/serial/planted", None, difference_us("serial", *pair) * cycles_per_us
    stalled = planted.STAGES * planted.STAGE_CYCLES
    return cases | {
        "slow_cta": ("slow_cta/one_slow_cta/planted", f"cta={planted.SLOW_CTA}", planted.CTA_CYCLES),
        "slow_producer": ("roles/pipeline/planted", "warp=4:8", stalled),
        "starved_consumer": ("roles/pipeline/starved", "warp=0:4", stalled),
    }


def judge(capture, path, scope, truth):
    report = argus.load(capture, argus.observe(path.partition("/")[0], signals="time.mean", scope=scope))
    rows = [m for m in report.measurements if m.region == path]
    value, low, high = (sum(getattr(m, field) for m in rows) / len(rows) for field in ("value", "low", "high"))
    return {
        "truth_cycles": round(truth),
        "measured_cycles": round(value),
        "error": round(abs(value / truth - 1), 4),
        "located": max(report.measurements, key=lambda m: m.value).region == path,
        "truth_within_bounds": low <= truth <= high,
        "bounds_apart": round((high - low) / value, 4),
    }


def main():
    cases = truths()
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder, "capture")
        subprocess.run(
            [sys.executable, "-m", "argus", "run", "-o", capture, "--", sys.executable, planted.__file__], check=True
        )
        figures = {name: judge(capture, *case) for name, case in cases.items()}
    result = {
        "worst_error": max(case["error"] for case in figures.values()),
        "cases": len(figures),
        "located": sum(case["located"] for case in figures.values()),
        "within_bounds": sum(case["truth_within_bounds"] for case in figures.values()),
        "widest_bounds": max(case["bounds_apart"] for case in figures.values()),
    }
    write_result("accuracy", {**result, "by_case": figures})


if __name__ == "__main__":
    main()
