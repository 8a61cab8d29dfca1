"""The default `argus run` on the attention example, against `ncu --set full` and then one run of Proton.

Nsight Compute profiles only the three launches that Argus measures. Every tool's caches are warm.

python benchmarks/time_to_answer.py
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from results_file import write_result

from argus.toolchain import nsight

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/attention.py"
ROUNDS = 3
PROTON = """
import triton.profiler as proton, triton.profiler.language as pl
pl.enable_semantic("triton")
proton.start("profile", backend="instrumentation")
import scoped
scoped.main()
proton.finalize()
"""


def seconds(command, folder):
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def main(folder):
    text = EXAMPLE.read_text().replace("import argus", "import triton.profiler.language as pl")
    (folder / "scoped.py").write_text(text.replace("argus.region", "pl.scope"))
    shutil.copy(EXAMPLE, folder)
    program = [sys.executable, EXAMPLE.name]
    three_launches = ["--kernel-name", "attention", "--launch-skip", "1", "--launch-count", "3"]
    commands = {
        "argus": [sys.executable, "-m", "argus", "run", "-o", "capture", "--force", "--", *program],
        "ncu": [
            nsight.ncu().path,
            "--set",
            "full",
            "--clock-control",
            "none",
            *three_launches,
            "-f",
            "-o",
            "report",
            *program,
        ],
        "proton": [sys.executable, "-c", PROTON],
    }
    for warm_up in (program, commands["proton"]):
        seconds(warm_up, folder)
    rounds = [{name: round(seconds(command, folder), 2) for name, command in commands.items()} for _ in range(ROUNDS)]
    assert "softmax" in (folder / "profile.hatchet").read_text(), "Proton recorded no scope"
    medians = {f"{name}_s": median(each[name] for each in rounds) for name in commands}
    ratio = medians["argus_s"] / (medians["ncu_s"] + medians["proton_s"])
    write_result("time_to_answer", {"argus_over_peers": round(ratio, 3), **medians, "rounds": rounds})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
