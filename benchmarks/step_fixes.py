"""Applies the first finding's change to three programs without markers, and sets the gain against its estimate.

python benchmarks/step_fixes.py

A step's time is the bare program's, over its last 36 of 40 steps. An error is that of the share of the step saved,
over the share that the finding gave.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from results_file import write_result

import argus

FOLDER = Path(__file__).resolve().parent.parent / "examples/programs"
# The option of each program that makes the change for a cause.
CHANGES = {
    "llama_train.py": {"unfused_optimiser": "--fused", "unfused_elementwise": "--compile"},
    "llama_generate.py": {"launch_bound": "--graph"},
    "convnet.py": {"unfused_elementwise": "--compile"},
}


def step_us(program, *options):
    printed = subprocess.check_output([sys.executable, FOLDER / program, "--steps=40", *options], text=True)
    return json.loads(printed.splitlines()[-1])["step_us"]


def tried(program, capture):
    command = [
        sys.executable,
        "-m",
        "argus",
        "run",
        "-o",
        capture,
        "--",
        sys.executable,
        FOLDER / program,
        "--steps=16",
    ]
    subprocess.run(command, check=True)
    first = next(finding for finding in argus.load(capture).findings if finding.advice)
    result = {"finding": first.message, "said": round(first.advice.step_share, 3)}
    if option := CHANGES[program].get(first.kind):
        before_us, after_us = step_us(program), step_us(program, option)
        saved = 1 - after_us / before_us
        result |= {"before_us": round(before_us), "after_us": round(after_us), "saved": round(saved, 3)}
        result["error"] = round(abs(saved / first.advice.step_share - 1), 3)
    return result


def main():
    with tempfile.TemporaryDirectory() as scratch:
        programs = {program: tried(program, Path(scratch, program)) for program in CHANGES}
    untried = [program for program, each in programs.items() if "error" not in each]
    worst = None if untried else max(each["error"] for each in programs.values())
    write_result("step_fixes", {"worst_error": worst, "programs": programs}, ("torch", "transformers", "torchvision"))
    if untried:
        sys.exit(f"{', '.join(untried)} has no option for its first finding's change. Add one, and put it in CHANGES.")


if __name__ == "__main__":
    main()
