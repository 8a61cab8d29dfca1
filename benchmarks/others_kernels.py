"""Tunes kernels of liger-kernel, flash-linear-attention and Inductor with no task file, beside `triton.autotune`.

python benchmarks/others_kernels.py [KERNEL...]

Each arm starts from the cache that the program alone leaves, and its seconds leave out the program's own. The
autotuner gets every point of Argus's space without a register limit, and is stopped after 40 s. It checks no outputs,
so Argus's evaluator judges and times its winner. Each kernel's figures are stored as they come, beside the others'.

The kernels get ready side by side, and are then compared one at a time. So no program keeps its autotuner's choice
between runs: one from a shared GPU would be a poor start.
"""

import contextlib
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

LIMIT_S, _READY_S = 40, 300
_SPAWN = multiprocessing.get_context("spawn")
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
    from torch._inductor import config

    config.autotune_local_cache = False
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


def autotuned(launch, pipe, timed):
    """In a process of its own, since a configuration may fault. It counts the configurations that it has `timed`."""
    import triton

    from argus.languages.triton.internals.calls import OPTIONS, Tuner
    from argus.tuning.search.copied.data import CopiedData
    from argus.tuning.search.copied.task import CopiedTask

    def do_bench(*arguments, **options):
        found = triton.testing.do_bench(*arguments, **options)
        timed.value += 1
        return found

    task = CopiedTask(launch)
    call, space = CopiedData(launch, task.copied, task.used).call, task.parameters
    points = [choices for choices in map(space.choices, space.points()) if not choices.get("maxnreg")]
    tuner = call.tuner or Tuner([], triton.Config({}, **call.options), None)
    configs, kernel = [tuner.config(choices) for choices in points], call.function
    for wrapper in reversed(call.wrappers if call.tuner else [tuner, *call.wrappers]):
        if wrapper is tuner:
            kernel = tuning = triton.autotune(configs, [], do_bench=do_bench)(kernel)
        else:
            kernel = triton.heuristics(wrapper)(kernel)
    torch.cuda.synchronize()
    pipe.send(len(points))
    pipe.recv()
    started_s = time.monotonic()
    kernel[call.grid](**{name: value for name, value in call.given.items() if name not in (*space.names, *OPTIONS)})
    pipe.send((points[configs.index(tuning.best_config)], time.monotonic() - started_s))


@contextlib.contextmanager
def exhaustive(kernel, command, folder):
    """Runs the program once, and gives a function that runs the autotuner."""
    import argus
    from argus.model.request import Bounds
    from argus.tuning.search.copied import taking

    def run():
        pipe.send("go")
        try:
            answer = pipe.recv() if pipe.poll(LIMIT_S) else f"stopped after {LIMIT_S} s"
        except EOFError:
            answer = "crashed"
        process.kill()
        process.join()
        found = {"configurations": configurations, "timed": timed.value}
        if isinstance(answer, str):
            return found | {"ending": answer}
        result = evaluate(answer[0])
        timing = result.timing and dataclasses.asdict(result.timing)
        return found | {
            "seconds": round(answer[1], 1),
            "choices": answer[0],
            "verdict": result.verdict,
            "timing": timing,
        }

    with (
        taking.place() as path,
        argus.Evaluator(path) as evaluate,
        taking.taken(command, kernel, 0, Bounds(), None, path, lambda _: None) as launch,
    ):
        shutil.copytree(os.environ["TRITON_CACHE_DIR"], folder / "ours")
        (pipe, theirs), timed = _SPAWN.Pipe(), _SPAWN.Value("i", lock=False)
        (process := _SPAWN.Process(target=autotuned, args=(launch, theirs, timed), daemon=True)).start()
        theirs.close()
        configurations = pipe.recv()
        yield run


def searched(kernel, command, folder):
    environment = os.environ | {"TRITON_CACHE_DIR": str(folder / "ours"), "ARGUS_CACHE_DIR": str(folder / "argus")}

    def timed_s(command):
        started_s = time.monotonic()
        printed = subprocess.check_output(command, env=environment)
        return time.monotonic() - started_s, printed

    bare_s, _ = timed_s(command)
    words = ["optimize", "--kernel", kernel, "-o", folder / "search", "--format", "json", "--", *command]
    seconds, printed = timed_s([sys.executable, "-m", "argus", *words])
    found = {name: json.loads(printed)[name] for name in ("improved", "timing", "choices", "evaluations")}
    return found | {"seconds": round(seconds - bare_s, 1), "program_s": round(bare_s, 1)}


def compare(kernel, ready, turn):
    command = [sys.executable, __file__, "--launch", kernel]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        os.environ |= {"FLA_CACHE_RESULTS": "0", "TRITON_CACHE_DIR": f"{scratch}/theirs"}
        try:
            autotune = stack.enter_context(exhaustive(kernel, command, Path(scratch)))
        finally:
            ready.wait(_READY_S)
        with turn, stack:
            kernels = stored("others_kernels").get("kernels", {})
            kernels[kernel] = {"argus": searched(kernel, command, Path(scratch)), "autotune": autotune()}
            improved = sum(each["argus"]["improved"] for each in kernels.values())
            write_result("others_kernels", {"improved": improved, "kernels": kernels}, ("liger-kernel", "fla-core"))


def main(names):
    if unknown := set(names) - set(PROGRAMS):
        sys.exit(f"no such kernel: {', '.join(sorted(unknown))}. There are: {', '.join(PROGRAMS)}.")
    ready, turn = _SPAWN.Barrier(len(names)), _SPAWN.Lock()
    processes = {name: _SPAWN.Process(target=compare, args=(name, ready, turn)) for name in names}
    for process in processes.values():
        process.start()
    for process in processes.values():
        process.join()
    if failed := [name for name, process in processes.items() if process.exitcode]:
        sys.exit(f"no result for {', '.join(failed)}.")


if __name__ == "__main__" and sys.argv[1:2] == ["--launch"]:
    PROGRAMS[sys.argv[2]]()
    torch.cuda.synchronize()
elif __name__ == "__main__":
    main(set(sys.argv[1:]) or PROGRAMS)
