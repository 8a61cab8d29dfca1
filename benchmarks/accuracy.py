"""`argus run` against ground truth that comes from no probe.

A spin lasts a set number of cycles. The other costs are the difference in CUPTI's time between the unprobed kernel with
and without the planted region, at the clock rate that two spins give. The measured program takes them itself, because
the latency of L2 depends on where a process's memory lies.

python benchmarks/accuracy.py
"""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import planted_costs as planted
import torch
from harness import example, interleaved_us
from results_file import write_result

import argus

ROUNDS = 9
CALIBRATION_CYCLES = 8_000_000
GEMMS = ("gemm", "gluon_gemm")
HOSTS = (*planted.SERIAL, "slow_cta", "roles", "products")


def planted_cycles(launches, kind, size):
    """The spins take turns with the kernels, so that all meet the same clock."""
    contenders = {
        "with": functools.partial(launches.serial, kind, size),
        "without": functools.partial(launches.serial, kind, 0),
        "long spin": functools.partial(launches.spin, 2 * CALIBRATION_CYCLES),
        "short spin": functools.partial(launches.spin, CALIBRATION_CYCLES),
    }
    for warm_up in contenders.values():
        warm_up()
    torch.cuda.synchronize()
    us = {name: median(times) for name, times in interleaved_us("serial one_slow_cta", contenders, ROUNDS).items()}
    cycles_per_us = 1.25 * CALIBRATION_CYCLES / (us["long spin"] - us["short spin"])
    return (us["with"] - us["without"]) * cycles_per_us


def truths(launches):
    """For each case: the region's path, the scope to look in, the true cycles of one warp, and its entries."""
    cases = {
        name: (f"{name}/serial/planted", "cta", planted_cycles(launches, kind, size), planted.ROUNDS)
        for name, (kind, size) in planted.SERIAL.items()
    }
    stalled = planted.STAGES * planted.STAGE_CYCLES
    return cases | {
        "slow_cta": ("slow_cta/one_slow_cta/planted", "cta", planted.CTA_CYCLES, 1),
        "slow_producer": ("roles/pipeline/planted", "role=producer", stalled, planted.STAGES),
        "starved_consumer": ("roles/pipeline/starved", "role=consumer", stalled, planted.STAGES),
    }


def program(truth_file):
    launches = planted.Launches()
    for name, (kind, size) in planted.SERIAL.items():
        with argus.region(name):
            launches.serial(kind, size)
    with argus.region("slow_cta"):
        launches.spin(planted.CTA_CYCLES, ctas=16)
    with argus.region("roles"):
        launches.pipeline()
    for module in map(example, GEMMS):
        with argus.region("products"):
            module.launch(*module.make_inputs())
    torch.cuda.synchronize()
    truth_file.write_text(json.dumps(truths(launches)))


def judge(capture, signal, path, scope, truth):
    """The case is located if the planted region has the largest value of all regions and groups."""
    report = argus.load(capture, argus.observe(path.partition("/")[0], signals=signal, scope=scope))
    row = max((m for m in report.measurements if m.region == path), key=lambda m: m.value)
    return {
        "truth_cycles": round(truth),
        "measured_cycles": round(row.value),
        "error": round(abs(row.value / truth - 1), 4),
        "located": max(report.measurements, key=lambda m: m.value) == row
        and (not path.startswith("slow_cta") or row.context == {"cta": planted.SLOW_CTA}),
        "truth_within_bounds": row.low <= truth <= row.high,
        "bounds_apart": round((row.high - row.low) / row.value, 4),
    }


def blame(capture, kernel):
    """Of the warps that multiply. Both kernels keep the tensor cores busy: see their rate of operations."""
    scope = "role=consumer" if kernel == "gluon_gemm" else None
    report = argus.load(capture, argus.observe(kernel=kernel, signals="wait.blame", scope=scope))
    rows = {m.region.rpartition("/")[2]: m for m in report.measurements}
    clean_ns = next(run.duration_ns for run in report.runs if run.collector == "reference")
    return {
        "tflops": round(2 * 4096**3 / clean_ns / 1e3),
        "blamed": max(rows, key=lambda name: rows[name].value),
        **{name: [round(getattr(rows[name], f), 3) for f in ("value", "low", "high")] for name in ("mma", "load")},
    }


def main(folder):
    capture, truth_file = folder / "capture", folder / "truths.json"
    options = [f"--region={host}" for host in HOSTS] + ["--signals=time,trace,waits,stalls,instructions"]
    command = [sys.executable, __file__, "--program", truth_file]
    subprocess.run([sys.executable, "-m", "argus", "run", "-o", capture, *options, "--", *command], check=True)
    figures = {}
    for name, (path, scope, truth, entries) in json.loads(truth_file.read_text()).items():
        figures[name] = {
            "time": judge(capture, "time.mean", path, scope, truth),
            "trace": judge(capture, "trace.mean", path, scope, truth / entries),
        }
    judged = [each for case in figures.values() for each in case.values()]
    gemms = {name: blame(capture, name) for name in GEMMS}
    result = {
        "worst_error": max(each["error"] for each in judged),
        "cases": len(figures),
        "located": sum(all(each["located"] for each in case.values()) for case in figures.values()),
        "within_bounds": sum(all(each["truth_within_bounds"] for each in case.values()) for case in figures.values()),
        "widest_bounds": max(each["bounds_apart"] for each in judged),
        "gemms_blame_mma": all(gemm["blamed"] == "mma" for gemm in gemms.values()),
    }
    write_result("accuracy", {**result, "by_case": figures, "gemms": gemms})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--program"]:
        program(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
