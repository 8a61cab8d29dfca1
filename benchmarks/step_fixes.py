"""Applies the first finding's change to three programs without markers, and sets the gain against its estimate.

python benchmarks/step_fixes.py [FOLDER]

The bare programs, with and without each change, warm up side by side and are then timed in turn. A step's time is the
median of those rounds. Each program then runs alone under Argus. An error is that of the share of the step saved, over
the share that the finding gave. FOLDER keeps the times and the captures, and what it holds is not measured again.
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from results_file import add_to_result, setting

import argus

PROGRAMS = Path(__file__).resolve().parent.parent / "examples/programs"
# The option of each program that makes the change for a cause.
CHANGES = {
    "llama_train.py": {"unfused_optimiser": "--fused", "unfused_elementwise": "--compile"},
    "llama_generate.py": {"launch_bound": "--graph"},
    "convnet.py": {"unfused_elementwise": "--compile"},
}
WARM_UP, ROUNDS, STEPS = 4, 5, 12


def timer(program, *options):
    """Runs the program's warm-up, and then times a round of its steps for each line that it reads."""
    sys.argv, sys.path[:0] = [program, *options], [str(PROGRAMS)]
    import steps
    import torch

    def in_rounds(step):
        for count in (WARM_UP, *[STEPS] * ROUNDS):
            began_s = time.perf_counter()
            for _ in range(count):
                step()
            torch.cuda.synchronize()
            input(f"{(time.perf_counter() - began_s) * 1e6 / count}\n")

    steps.run_steps = in_rounds
    runpy.run_path(program, run_name="__main__")


def steps_us(commands):
    """Of each named program, given with its options."""
    pipes, times = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, {}
    with ExitStack() as stack:
        timers = {
            name: stack.enter_context(subprocess.Popen([sys.executable, __file__, "timer", *words], **pipes))
            for name, words in commands.items()
        }
        for each in timers.values():
            each.stdout.readline()
        for name, each in [*timers.items()] * ROUNDS:
            print(file=each.stdin, flush=True)
            times.setdefault(name, []).append(float(each.stdout.readline()))
        for each in timers.values():
            each.communicate("\n")
    return {name: median(each) for name, each in times.items()}


def judged(program, capture, times_us):
    if not capture.exists():
        command = [sys.executable, PROGRAMS / program, f"--steps={WARM_UP + ROUNDS * STEPS}"]
        subprocess.run([sys.executable, "-m", "argus", "run", "-o", capture, "--", *command], check=True)
    first = next(finding for finding in argus.load(capture).findings if finding.advice)
    result = {"finding": first.message, "said": round(first.advice.step_share, 3)}
    if option := CHANGES[program].get(first.kind):
        before_us, after_us = times_us[program], times_us[f"{program} {option}"]
        saved = 1 - after_us / before_us
        result |= {"before_us": round(before_us), "after_us": round(after_us), "saved": round(saved, 3)}
        result["error"] = round(abs(saved / first.advice.step_share - 1), 3)
    return result


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    if not (file := folder / "times.json").exists():
        about, commands = setting(("torch", "transformers", "torchvision")), {}
        for program, options in CHANGES.items():
            commands[program] = [PROGRAMS / program]
            commands |= {f"{program} {each}": [PROGRAMS / program, each] for each in options.values()}
        file.write_text(json.dumps([steps_us(commands), about]))
    times_us, about = json.loads(file.read_text())
    programs = {program: judged(program, folder / program, times_us) for program in CHANGES}
    errors = [each.get("error") for each in programs.values()]
    add_to_result("step_fixes", {"worst_error": None if None in errors else max(errors), "programs": programs} | about)
    print(json.dumps(programs, indent=2))
    if untried := [program for program, each in programs.items() if "error" not in each]:
        sys.exit(f"{', '.join(untried)} has no option for its first finding's change. Add one, and put it in CHANGES.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["timer"]:
        timer(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(sys.argv[1] if sys.argv[1:] else scratch))
