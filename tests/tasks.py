"""Tasks on the CPU. Their kernel sleeps, so its times only test how candidates are judged, searched and stored."""

import json
import textwrap
import time
from pathlib import Path

import compiled

RECORDED = compiled.ROOT / "src/argus/cli/tour/capture"
KERNEL = """\
import clock as time
import torch


def launch(a, b, num_stages=1, BLOCK=1):
    time.sleep(0.024 / num_stages / BLOCK)
    return a @ b
"""
# The timers see a short sleep, and nobody waits for it.
CLOCK = """\
import sys
import time

slept_ns = 0
if timers := sys.modules.get("argus.tuning.search.evaluation.timers"):
    timers.perf_counter_ns = lambda: time.perf_counter_ns() + slept_ns


def sleep(seconds):
    global slept_ns
    if seconds > 1:
        time.sleep(seconds)
    slept_ns += round(seconds * 1e9)
"""
TASK = """\
import torch
from kernel import launch

import argus

{before}
options = dict(rtol=1e-2, atol=0.1, space=dict(num_stages=[1, 2, 6], BLOCK=[1, 2]))
options.update(kernel=launch, inputs=lambda: [torch.randn(48, 48), torch.randn(48, 48)], reference=torch.matmul)
options.update({options})
task = argus.Task(**options)
"""
# In place of a profile on a GPU, one that was recorded there.
WITH_EVIDENCE = f"""\
from pathlib import Path
from argus.capture.store import Capture
from argus.tuning.search.evaluation import profiling
profiling.Profile.measured = lambda *_: Capture.open(Path({str(RECORDED)!r}))
"""


def write(folder, options="", kernel=KERNEL, before=""):
    folder.mkdir(exist_ok=True)
    (folder / "clock.py").write_text(CLOCK)
    (folder / "kernel.py").write_text(kernel)
    (folder / "task.py").write_text(TASK.format(options=options, before=before))
    return folder / "task.py"


def source(body, before=""):
    lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"import os, threading, time\nimport torch\n{before}\ndef launch(a, b, **choices):\n{lines}\n"


def journal(folder):
    path = folder / "journal.jsonl"
    steps = map(json.loads, path.read_text().split("\n")[1:-1] if path.exists() else [])
    return list({step["number"]: step for step in steps}.values())  # a later line may add a step's profile


def until(holds, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
