"""Tunes kernels of liger-kernel, flash-linear-attention and Inductor with no task file, beside `triton.autotune`.

python benchmarks/others_kernels.py [KERNEL...]

Each arm starts from the cache that the program alone leaves, and its seconds leave out the program's own. The
autotuner gets every point of Argus's space without a register limit, and is stopped after 60 s. It checks no outputs,
so Argus's evaluator judges and times its winner. Each kernel's figures are stored as they come, beside the others'.
"""

import dataclasses
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from results_file import stored, write_result

LIMIT_S = 60
random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


def rms_norm():
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    LigerRMSNormFunction.apply(random(8192, 4096), random(4096), 1e-6)


def swiglu():
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    LigerSiLUMulFunction.apply(random(2048, 11008), random(2048, 11008))


def cross_entropy():
    from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

    labels = torch.randint(32000, (2048,), device="cuda")
    LigerCrossEntropyFunction.apply(random(2048, 32000, requires_grad=True), labels, None)


def cumulative_sum():
    from fla.ops.utils.cumsum import chunk_local_cumsum_scalar

    chunk_local_cumsum_scalar(random(8, 8192, 32).float(), 64)


def states():
    from fla.ops.common.chunk_h import chunk_fwd_h

    chunk_fwd_h(random(4, 2048, 16, 128), random(4, 2048, 16, 128))


def outputs():
    from fla.ops.common.chunk_o import chunk_fwd_o

    chunk_fwd_o(*(random(4, 2048, 16, 128) for _ in "qkv"), random(4, 32, 16, 128, 128), scale=0.1)


def log_softmax():
    torch.compile(lambda x: torch.log_softmax(x.float(), -1))(random(2048, 32000))


PROGRAMS = {
    "_rms_norm_forward_kernel": rms_norm,
    "_swiglu_forward_kernel": swiglu,
    "liger_cross_entropy_kernel": cross_entropy,
    "chunk_local_cumsum_scalar_kernel": cumulative_sum,
    "chunk_fwd_kernel_h": states,
    "chunk_fwd_kernel_o": outputs,
    "triton_red_*": log_softmax,
}


def autotuned(launch, answer):
    """In a process of its own, since a configuration may fault."""
    import triton

    from argus.languages.triton.internals.calls import OPTIONS, Tuner
    from argus.tuning.search.copied.data import CopiedData
    from argus.tuning.search.copied.task import CopiedTask

    task = CopiedTask(launch)
    call, space = CopiedData(launch, task.copied, task.used).call, task.parameters
    points = [choices for choices in map(space.choices, space.points()) if not choices.get("maxnreg")]
    tuner = call.tuner or Tuner([], triton.Config({}, **call.options), None)
    configs, kernel = [tuner.config(choices) for choices in points], call.function
    answer.put(len(points))
    started_s = time.monotonic()
    for wrapper in reversed(call.wrappers if call.tuner else [tuner, *call.wrappers]):
        kernel = (
            (tuning := triton.autotune(configs, [])(kernel)) if wrapper is tuner else triton.heuristics(wrapper)(kernel)
        )
    kernel[call.grid](**{name: value for name, value in call.given.items() if name not in (*space.names, *OPTIONS)})
    answer.put((points[configs.index(tuning.best_config)], time.monotonic() - started_s))


def exhaustive(kernel, command):
    import argus
    from argus.model.request import Bounds
    from argus.tuning.search.copied import taking

    with taking.taken(command, kernel, 0, Bounds(), None, lambda _: None) as (launch, path):
        context = multiprocessing.get_context("spawn")
        (process := context.Process(target=autotuned, args=(launch, answer := context.Queue()))).start()
        found = {"configurations": answer.get(timeout=LIMIT_S)}
        process.join(LIMIT_S)
        if process.exitcode != 0:
            found["ending"] = "crashed" if process.exitcode else f"stopped after {LIMIT_S} s"
            process.kill()
            return found
        choices, seconds = answer.get()
        with argus.Evaluator(path) as evaluate:
            result = evaluate(choices)
    timing = result.timing and dataclasses.asdict(result.timing)
    return found | {"seconds": round(seconds, 1), "choices": choices, "verdict": result.verdict, "timing": timing}


def timed_s(command, **options):
    started_s = time.monotonic()
    printed = subprocess.check_output(command, **options)
    return time.monotonic() - started_s, printed


def compared(kernel, folder):
    command = [sys.executable, __file__, "--launch", kernel]
    os.environ |= {"TRITON_CACHE_DIR": str(folder / "ours"), "ARGUS_CACHE_DIR": str(folder / "argus")}
    timed_s(command)
    bare_s, _ = timed_s(command)
    shutil.copytree(folder / "ours", folder / "theirs")
    words = ["optimize", "--kernel", kernel, "-o", folder / "search", "--format", "json", "--", *command]
    seconds, printed = timed_s([sys.executable, "-m", "argus", *words])
    ours = {name: json.loads(printed)[name] for name in ("improved", "timing", "choices", "evaluations")}
    os.environ["TRITON_CACHE_DIR"] = str(folder / "theirs")
    return {"argus": ours | {"seconds": round(seconds - bare_s, 1)}, "autotune": exhaustive(kernel, command)}


def main(names):
    if unknown := set(names) - set(PROGRAMS):
        sys.exit(f"no such kernel: {', '.join(sorted(unknown))}. There are: {', '.join(PROGRAMS)}.")
    kernels = stored("others_kernels").get("kernels", {})
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            kernels[name] = compared(name, Path(scratch))
        improved = sum(each["argus"]["improved"] for each in kernels.values())
        write_result("others_kernels", {"improved": improved, "kernels": kernels}, ("liger-kernel", "fla-core"))


if __name__ == "__main__" and sys.argv[1:2] == ["--launch"]:
    PROGRAMS[sys.argv[2]]()
    torch.cuda.synchronize()
elif __name__ == "__main__":
    main(sys.argv[1:] or PROGRAMS)
