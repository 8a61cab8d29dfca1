"""How long a default `argus run` takes, beside the bare program and other profilers. Argus's cache is cold.

python benchmarks/time_to_answer.py [warm] [attention] [liger] [compiled]

`warm` fills Triton's and Inductor's caches. On the attention example the peers are `ncu --set full`, of only the three
launches that Argus measures, and then one run of Proton. On ten training steps of a Llama, with liger-kernel's kernels
or under torch.compile, the peer is torch.profiler writing its trace. Attention's times are
medians of three rounds, and the others are timed once.

Leave Python's bytecode cache on, as an ordinary installation has it: without it, importing PyTorch takes twice as long.
A shared machine's speed varies by a third, so compare only the times of one run.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from results_file import stored, write_result

import argus
from argus.analysis.verdicts import verdicts
from argus.toolchain import nsight

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
ATTENTION = [sys.executable, "attention.py"]
PROTON = """
import triton.profiler as proton, triton.profiler.language as pl
pl.enable_semantic("triton")
proton.start("profile", backend="instrumentation")
import scoped
scoped.main()
proton.finalize()
"""
TRAINING = {
    name: [sys.executable, str(EXAMPLES / "programs/llama_train.py"), option]
    for name, option in {"liger": "--liger", "compiled": "--compile"}.items()
}
STAGES, ROUNDS = ("warm", "attention", *TRAINING), 3


def timed(command, folder):
    """Its seconds, and what it printed."""
    started = time.perf_counter()
    environment = os.environ | {"ARGUS_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return round(time.perf_counter() - started, 2), done.stdout + done.stderr


def under_argus(program):
    return [sys.executable, "-m", "argus", "run", "-o", "capture", "--force", "--", *program]


def warm(folder):
    with ThreadPoolExecutor() as pool:
        commands = ATTENTION, [sys.executable, "-c", PROTON], *TRAINING.values()
        list(pool.map(lambda command: timed(command, folder), commands))


def attention(folder):
    launches = ["--kernel-name", "attention", "--launch-skip", "1", "--launch-count", "3"]
    ncu = [nsight.ncu().path, "--set", "full", "--clock-control", "none", *launches, "-f", "-o", "report", *ATTENTION]
    commands = {
        "bare": ATTENTION,
        "argus": under_argus(ATTENTION),
        "ncu": ncu,
        "proton": [sys.executable, "-c", PROTON],
    }
    rounds = [{name: timed(command, folder)[0] for name, command in commands.items()} for _ in range(ROUNDS)]
    times = {f"{name}_s": median(each[name] for each in rounds) for name in commands}
    assert "softmax" in (folder / "profile.hatchet").read_text(), "Proton recorded no scope"
    return {
        "added_s": round(times["argus_s"] - times["bare_s"], 2),
        "argus_over_peers": round(times["argus_s"] / (times["ncu_s"] + times["proton_s"]), 3),
        "attention": times | {"rounds": rounds},
    }


def covered(report):
    """The share of a steady step's kernel time in kernels that have stalls by region and a verdict."""
    sampled = {m.kernel for m in report.measurements if m.signal == "pc.samples" and m.low and "(ambig" not in m.region}
    known = sampled & verdicts(report.measurements).keys()
    spent = [each for step in report.steps if step.steady for each in step.spent if each.signal == "gpu.kernel_time"]
    return sum(each.time_ns for each in spent if each.kernel in known) / (sum(each.time_ns for each in spent) or 1)


def training(program, folder):
    commands = program, under_argus(program), [*program, "--torch-profiler", "trace.json"]
    seconds, outputs = zip(*(timed(command, folder) for command in commands), strict=True)
    bare, watched = (json.loads(next(x for x in each.splitlines() if x.startswith('{"step'))) for each in outputs[:2])
    report = argus.load(folder / "capture")
    print(outputs[1])
    return {
        **dict(zip(("bare_s", "argus_s", "torch_profiler_s"), seconds, strict=True)),
        "covered": round(covered(report), 3),
        "same_losses": bare["results"] == watched["results"],
        "bare_step_us": round(bare["step_us"]),
        "reported_step_us": round(report.steps[0].duration_ns / 1e3),
        "of_which_recording_us": round(report.steps[0].recording_ns / 1e3),
    }


def main(stages, folder):
    text = (EXAMPLES / "attention.py").read_text().replace("import argus", "import triton.profiler.language as pl")
    (folder / "scoped.py").write_text(text.replace("argus.region", "pl.scope"))
    shutil.copy(EXAMPLES / "attention.py", folder)
    result = stored("time_to_answer")
    for stage in stages:
        if stage == "warm":
            warm(folder)
            continue
        result |= attention(folder) if stage == "attention" else {stage: training(TRAINING[stage], folder)}
        if all(name in result for name in TRAINING):
            result["training_added_s"] = max(round(result[n]["argus_s"] - result[n]["bare_s"], 2) for n in TRAINING)
            result["training_covered"] = min(result[name]["covered"] for name in TRAINING)
        write_result("time_to_answer", result, ("triton", "torch", "transformers", "liger-kernel"))


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(STAGES):
        sys.exit(f"no such stage: {', '.join(sorted(unknown))}. There are: {', '.join(STAGES)}.")
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:] or STAGES, Path(scratch))
