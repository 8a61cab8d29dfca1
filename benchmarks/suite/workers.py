"""Takes each kernel through its trial in a process of its own, since a fault or a hang ends a CUDA context."""

import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from suite.trial import ContextLost, Trial

LIMITS_S = {"prepare": 100, "time": 40, "compare": 60}


def _serve(pipe, name, folder, proton_failures):
    # Triton's cache is keyed by a kernel's text, so a hit could name a copy of the file that the marks are in.
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    trial = Trial(name, folder, proton_failures)
    while True:
        stage = pipe.recv()
        try:
            getattr(trial, stage)()
            pipe.send(("done", trial.figures))
        except ContextLost:
            pipe.send(("again", trial.figures))
        except Exception:
            trial.figures["errors"][stage] = traceback.format_exc()
            pipe.send(("failed", trial.figures))


class _Worker:
    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.figures = {"errors": {}, "proton_failures": {}}
        self._start()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        arguments = (theirs, self.name, self.folder, self.figures["proton_failures"])
        self.process = context.Process(target=_serve, args=arguments)
        self.process.start()
        theirs.close()

    def run(self, stage):
        if self.pipe.closed:
            return
        started = time.monotonic()
        while (outcome := self._ask(stage)) == "again":
            self.stop()
            self._start()
        if outcome == "failed":
            self.stop()
        print(f"{self.name}: {stage} {outcome} after {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)

    def _ask(self, stage):
        try:
            self.pipe.send(stage)
            if self.pipe.poll(LIMITS_S[stage]):
                outcome, self.figures = self.pipe.recv()
                return outcome
            self.figures["errors"][stage] = f"no answer in {LIMITS_S[stage]} s"
        except (EOFError, OSError):
            self.figures["errors"][stage] = "the process died"
        return "failed"

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


def run_trials(names):
    """Each kernel's figures. The processes compile and compare side by side, but all are idle while one is timed."""
    with tempfile.TemporaryDirectory() as top, ThreadPoolExecutor(len(names)) as pool:
        workers = [_Worker(name, Path(tempfile.mkdtemp(dir=top))) for name in names]
        try:
            list(pool.map(lambda worker: worker.run("prepare"), workers))
            for worker in workers:
                worker.run("time")
            list(pool.map(lambda worker: worker.run("compare"), workers))
        finally:
            list(pool.map(_Worker.stop, workers))
    return {worker.name: worker.figures for worker in workers}
