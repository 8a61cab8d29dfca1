"""Records, on an H100 or H200 with nvcc and Nsight Compute, a faulty and a fixed program for each cause.

    python scripts/record_findings.py [CAUSE ... | all]

Without names it does those that haven't passed yet. Each pair is timed without Argus, profiled, and checked: its cause
must be the first finding of the faulty version, and absent from the fixed one. Captures go to
tests/recorded/findings, and times and verdicts to benchmarks/results/findings.json, after each cause.
"""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from record_fixtures import NEUTRAL, ROOT, keep, neutral_environment

sys.path += [str(ROOT / "tests"), str(ROOT / "benchmarks")]
import pairs
from results_file import write_result

from argus.toolchain import cuda

FOLDER = NEUTRAL / "findings"
ARGUS = [sys.executable, "-m", "argus"]
RANKS = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
# One launch of each kernel, and few traced CTAs, keep a capture small.
OF_KERNELS = ["--signals", "time,waits,stalls,instructions,memory", "--kernel", "faulty_*", "--kernel", "fixed_*"]
OF_KERNELS += ["--scope", "launch=1", "--max-buffer", "256K", "--max-overhead", "50%"]
LIMIT_S, GRACE_S = 90, 5


def run(command, environment, statuses=(0,)):
    """What it printed. A kernel that hangs costs `LIMIT_S`, and only its own cause."""
    with subprocess.Popen(
        command, cwd=FOLDER, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=LIMIT_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            try:
                process.wait(GRACE_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode not in statuses:
        raise subprocess.CalledProcessError(process.returncode, command)
    return output


def build(causes, environment):
    """The header is copied, since a cubin names its path."""
    shutil.copy(Path(run([*ARGUS, "include-dir"], environment).strip()) / "argus.cuh", FOLDER)
    nvcc = ["nvcc", "-O3", "-lineinfo", "-arch=sm_90", "-I."]
    commands = [[*nvcc, f"{cause}.cu", "-o", cause] for cause in causes if (FOLDER / f"{cause}.cu").exists()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda command: run(command, environment), commands))


def program(cause):
    """By names on PATH, since a capture holds its command."""
    if (FOLDER / cause).exists():
        return [f"./{cause}"]
    return ["python", *RANKS * (cause == "exposed_communication"), f"{cause}.py"]


def share_of(advice):
    return advice.step_share if advice.is_estimate else advice.saving_share


def record(cause, environment):
    printed = run(program(cause), environment)
    times = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    options = ["--signals", "timeline"] if cause in pairs.OF_THE_TIMELINE else OF_KERNELS
    options = ["--signals", "operators"] if cause in pairs.OF_A_STEP else options
    options = [*options, *["--wait-for-start"] * (cause == "exposed_communication"), "--timeout", str(LIMIT_S // 2)]
    for which in ("faulty", "fixed") if cause in pairs.OF_THE_TIMELINE else ("both",):
        run([*ARGUS, "run", "-o", "capture", "--force", *options, "--", *program(cause), which], environment, (0, 3))
        keep(FOLDER / "capture", pairs.capture_of(cause, which))
    return times | {"gpu": cuda.gpus()[0].name}


def judged(cause, times):
    first = next(iter(pairs.advice(cause, "faulty")), None)
    return times | {
        "speedup": round(statistics.median(times["faulty_us"]) / statistics.median(times["fixed_us"]), 2),
        "first_finding": first and first.message,
        "saves_at_most": first and round(first.advice.kernel_share or share_of(first.advice), 3),
        "problems": pairs.problems(cause, times),
    }


def main(names):
    names = pairs.CAUSES if names == ["all"] else names
    if unknown := set(names) - set(pairs.CAUSES):
        sys.exit(f"no such cause: {', '.join(sorted(unknown))}. There are: {', '.join(pairs.CAUSES)}.")
    results = pairs.results()
    causes = names or [cause for cause in pairs.CAUSES if cause not in results or results[cause]["problems"]]
    environment = neutral_environment()
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    # For the copy of Triton in the neutral folder.
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(NEUTRAL), environment.get("PYTHONPATH")]))
    build(causes, environment)
    for cause in causes:
        start = time.monotonic()
        try:
            results[cause] = record(cause, environment)
        except subprocess.SubprocessError as error:
            results[cause] = {"problems": [f"it could not be recorded: {type(error).__name__}"]}
            print(f"{cause}: {error}", file=sys.stderr)
        results[cause]["recording_s"] = round(time.monotonic() - start)
        results |= {name: judged(name, each) for name, each in results.items() if "faulty_us" in each}
        write_result("findings", {"pairs": results})
    for cause in causes:
        print(f"{cause}: {'; '.join(results[cause]['problems']) or 'passed'}")
    return any(results[cause]["problems"] for cause in causes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
