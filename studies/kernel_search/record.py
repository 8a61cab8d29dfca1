"""Measures every candidate that the tables lack, on an H100 or H200. Run it again to go on.

A sample of those that they have is measured among them, to show that the two recordings agree.
All cores compile, and one process measures each binary as it arrives. A hang or a crash costs that binary only.
"""

import argparse
import contextlib
import faulthandler
import functools
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch
import triton

from argus.tuning.search.results import Verdict

from . import agreement, binaries, table
from .bench import Bench
from .binaries import Candidate
from .configurations import BY_NAME, PRACTICE, STUDIED, Configuration, family, point_of
from .table import Entry, Table

_BINARY_LIMIT_S, _BUILD_LIMIT_S = 30, 60
_MOST_FAULTS = 8
Jobs = dict[str, list[Candidate]]


def missing(jobs: Jobs, recorded: Table) -> Jobs:
    left = {
        binary: [(name, choices) for name, choices in job if point_of(name, choices) not in recorded.get(name, ())]
        for binary, job in jobs.items()
    }
    return {binary: job for binary, job in left.items() if job}


class Recording:
    """`scratch` has the entries so far, and the name of the binary that is being measured.

    It refuses a GPU or a Triton other than those of the `earlier` machine.
    """

    def __init__(
        self, scratch: Path, jobs: Jobs, bench: Callable[[], Bench] = Bench, earlier: dict[str, Any] | None = None
    ) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self._entries, self._current, self.machine = scratch / "entries", scratch / "current", scratch / "machine.json"
        self._jobs, self._bench, self._earlier = jobs, bench, earlier
        # Their probes may be to blame, so they get one more try without.
        self._suspects: set[str] = set()

    def entries(self) -> list[Entry]:
        self._entries.touch()
        data = self._entries.read_bytes()
        os.truncate(self._entries, data.rfind(b"\n") + 1)
        return table.decoded(data)

    def left(self) -> Jobs:
        return missing(self._jobs, table.indexed(self.entries()))

    def _add(self, entries: list[Entry]) -> None:
        with self._entries.open("ab") as file:
            file.write(table.encoded(entries))

    def _give_up(self, binary: str, verdict: Verdict) -> None:
        self._add([Entry(name, point_of(name, choices), verdict) for name, choices in self._jobs[binary]])

    def _measure(self, left: Jobs, processes: int, deadline_s: float) -> None:
        os.setsid()
        # Before CUDA starts, which doesn't survive a fork.
        with multiprocessing.get_context("fork").Pool(processes, os.nice, (10,)) as pool:
            bench = self._bench()
            gpu = {name: value for name, value in msgspec.to_builtins(bench.gpu).items() if name != "uuid"}
            machine = {"gpu": gpu, "triton": triton.__version__, "torch": str(torch.__version__)}
            agreement.check_machine(self._earlier or machine, machine)
            table.write_json(self.machine, machine)
            build = functools.partial(bench.build, address=bench.address)
            arriving = pool.imap_unordered(build, [job[0] for job in left.values()])
            for number in range(1, len(left) + 1):
                built = arriving.next(_BUILD_LIMIT_S)  # a process that dies takes its job along
                if built.binary in self._suspects:
                    built = replace(built, probed=None)
                if time.monotonic() > deadline_s:
                    return
                if built.problem:
                    print(f"{built.binary}: {built.problem[-200:]}", flush=True)
                if not built.runs:
                    self._give_up(built.binary, "failed")
                    continue
                self._current.write_text(built.binary)
                faulthandler.dump_traceback_later(_BINARY_LIMIT_S, exit=True, file=sys.__stderr__)
                self._add([bench.measure(built, *candidate) for candidate in left[built.binary]])
                faulthandler.cancel_dump_traceback_later()
                self._current.unlink()
                if number % 100 == 0:
                    print(f"{number} of {len(left)} binaries", flush=True)

    def run(self, processes: int, seconds: float) -> None:
        deadline_s = time.monotonic() + seconds
        for _ in range(_MOST_FAULTS):
            if not (left := self.left()) or time.monotonic() > deadline_s:
                return
            self._current.unlink(missing_ok=True)
            child = multiprocessing.get_context("fork").Process(
                target=self._measure, args=(left, processes, deadline_s)
            )
            child.start()
            try:
                while child.is_alive():  # its own children hold the pipe that `join` would wait for
                    time.sleep(0.1)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid or 0, signal.SIGKILL)
            if child.exitcode and not self._current.exists():
                raise SystemExit("measuring failed, and not in a candidate.")
            if child.exitcode:
                print(f"{(binary := self._current.read_text())} hung or crashed", flush=True)
                if binary in self._suspects:
                    self._give_up(binary, "crashed")
                self._suspects.add(binary)
        raise SystemExit(f"it hung or crashed {_MOST_FAULTS} times. Mend the kernels, and start in a new --scratch.")


def jobs_of(configurations: tuple[Configuration, ...], recorded: Table) -> Jobs:
    """In a random order, so that no drift of the GPU's falls on one kind of candidate."""
    every = binaries.by_binary(configurations)
    jobs = missing(every, recorded)
    growing = {name for job in jobs.values() for name, _ in job}
    for binary, job in agreement.sample(
        every, {name: own for name, own in recorded.items() if name in growing}
    ).items():
        jobs[binary] = jobs.get(binary, []) + job
    order = list(jobs)
    random.Random(0).shuffle(order)
    return {binary: jobs[binary] for binary in order}


def save(entries: list[Entry], recorded: Table, machine: dict[str, Any], most_drift: float) -> None:
    """No recorded entry changes, and a file that gains none isn't written."""
    again, new = list[Entry](), list[Entry]()
    for entry in entries:
        (again if entry.point in recorded.get(entry.configuration, ()) else new).append(entry)
    if again:
        found = agreement.compared(again, recorded, machine, most_drift)
        print(f"{found.entries} recorded points now take {found.ratio:.3f} times as long.")
        table.write_json(table.DATA / "agreement.json", found)
    if not recorded:
        table.write_json(table.DATA / "machine.json", machine)
    by_file: dict[Path, list[Entry]] = {}
    for entry in new:
        configuration = BY_NAME[entry.configuration]
        part = "practice" if configuration in PRACTICE else "studied"
        is_wide = len(entry.point) > len(family(configuration).SPACE)
        by_file.setdefault(table.path_of(f"{part}.jsonl.xz", is_wide=is_wide), []).append(entry)
    for path, added in by_file.items():
        table.save(path, table.load(path) + added if path.exists() else added)


def parser_of(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scratch", type=Path, default=Path("build/kernel_search"), help="where the work so far is")
    parser.add_argument("--seconds", type=float, default=3600, help="start no binary after this long")
    parser.add_argument("--processes", type=int, default=max(len(os.sched_getaffinity(0)) - 1, 1))
    return parser


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--most-drift", type=float, default=0.02, help="of the sample's median time from the table's")
    arguments = parser.parse_args()
    recorded = table.recorded("studied") | table.recorded("practice")
    if not (jobs := jobs_of((*STUDIED, *PRACTICE), recorded)):
        print("The tables have every candidate.")
        return
    print(f"{sum(map(len, jobs.values()))} candidates in {len(jobs)} binaries", flush=True)
    # The scratch of the recording that made the tables would pass for the sample's second measurement.
    scratch = arguments.scratch / f"after-{sum(map(len, recorded.values()))}"
    recording = Recording(scratch, jobs, earlier=table.read_json(table.DATA / "machine.json") if recorded else None)
    recording.run(arguments.processes, arguments.seconds)
    entries, left = recording.entries(), recording.left()
    print(dict(Counter(entry.verdict for entry in entries)), f"{sum(bool(e.evidence) for e in entries)} with evidence")
    if left:
        raise SystemExit(f"{len(left)} binaries are left. Run it again.")
    save(entries, recorded, table.read_json(recording.machine), arguments.most_drift)


if __name__ == "__main__":
    main()
