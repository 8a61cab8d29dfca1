"""PC samples and per-instruction counters of the untouched binary, from Nsight Compute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from argus.capture import ledger
from argus.capture.store import Capture
from argus.collectors.base import ON_THE_ORIGINAL, Collector, Progress, Unavailable, Work, ask
from argus.importers import ncu_report
from argus.model.conflicts import CollectorSpec, Demand, Effect, Task, Traits
from argus.model.errors import ArgusError
from argus.model.findings import Finding
from argus.model.launches import Allocation
from argus.model.runs import Visit
from argus.target import protocol as p
from argus.toolchain import nsight

PASSES = "counter passes"
_MAX_PASSES = 32
_PASS_COST_S = 0.1
# Each group's metrics, and the most passes that they take.
_GROUPS = {
    "stalls": ([ncu_report.SAMPLES, ncu_report.STALL_REASONS], 5),
    "instructions": ([], 1),
    "memory": ([name for name in ncu_report.COUNTERS if name.startswith("memory")], 2),
}


@dataclass(frozen=True)
class _Counted:
    work: Work
    reached: p.Reached
    allocations: tuple[Allocation, ...]


class NsightCompute(Collector):
    spec = CollectorSpec(
        "ncu",
        tuple(_GROUPS),
        Traits(
            frozenset({Effect.SUBSCRIBES, Effect.REPLAYS, Effect.SERIALISES}),
            {Effect.SUBSCRIBES: "that subscription itself"},
        ),
        run_cost_s=1.0,
    )
    starts_the_program = True

    def __init__(self, capture: Capture, start: int, progress: Progress) -> None:
        super().__init__(capture, start, progress)
        self._counted: dict[str, _Counted] = {}
        self._scratch = Path()

    @classmethod
    def check(cls) -> None:
        nsight.report_reader(nsight.ncu())

    @classmethod
    def demand(cls, work: Work) -> Demand:
        groups = [(name, passes) for name, (_, passes) in _GROUPS.items() if name in work.groups]
        if groups and work.communicates:
            raise Unavailable("it may wait for another GPU, and would hang when Nsight Compute replays it")
        tasks = tuple(Task(name, ON_THE_ORIGINAL, {PASSES: passes}, passes * _PASS_COST_S) for name, passes in groups)
        return Demand(cls.spec, tasks, {PASSES: _MAX_PASSES})

    def command(self, command: Sequence[str], scratch: Path) -> list[str]:
        self._scratch = scratch
        groups = self.capture.manifest.request.groups
        metrics = [name for group, (names, _) in _GROUPS.items() if group in groups for name in names]
        options = {
            "--metrics": ",".join([ncu_report.EXECUTED, "gpu__time_duration.sum", *metrics]),
            "--clock-control": "none",
            "--cache-control": "none",
            "--target-processes": "all",
            "--nvtx-include": f"{p.COUNTED_RANGE}/",
            "--export": str(scratch / "report"),
            "--log-file": str(scratch / "ncu.log"),
        }
        return [str(nsight.ncu().path), "--nvtx", *(word for pair in options.items() for word in pair), *command]

    def visit(self, work: Work, reached: p.Reached, site: p.Site) -> None:
        label = f"argus.{work.subject}.{reached.launch.index}"
        self._counted[label] = _Counted(work, reached, ask(site, p.RunCounted(label), p.Ran).allocations)

    def finish(self) -> None:
        subjects, tool = self.capture.manifest.subjects, nsight.ncu()
        waiting = {
            label: counted
            for label, counted in self._counted.items()
            if any(launch.index == counted.reached.launch.index for launch in subjects[counted.work.subject].launches)
        }
        path, runs, unread = self._scratch / "report.ncu-rep", dict[str, str](), None
        if path.exists():
            self.capture.write(f"raw/start-{self.start}.ncu-rep", path.read_bytes())
        try:
            for profiled in ncu_report.read(nsight.report_reader(tool), path) if path.exists() else ():
                label = next((name for name in profiled.ranges if name in waiting), None)
                # The program's launch hooks and scratch allocator run inside the range too.
                if label and profiled.kernel == waiting[label].work.kernel.name:
                    self._store(waiting.pop(label), profiled, runs, tool.version)
        except ArgusError as error:
            unread = str(error)
        if waiting or (not self._counted and self._errors()):
            self.capture.note(Finding("no_counters", "missing", self._diagnosis(len(waiting), unread)))

    def _store(
        self, counted: _Counted, profiled: ncu_report.ProfiledLaunch, runs: dict[str, str], version: str
    ) -> None:
        work, code = counted.work, counted.work.kernel.instructions
        ours = tuple(instruction.mnemonic for instruction in code[: work.kernel.flow.padding_start])
        if profiled.mnemonics[: len(ours)] != ours:
            self.note(
                work,
                "other_binary",
                "missing",
                "Nsight Compute saw other code than Argus, so its counters are left out.",
            )
            return
        if profiled.facts.get("dropped_sample_bytes"):
            self.note(work, "samples_dropped", "warning", "PC samples were dropped, so late work is under-counted.")
        if work.subject not in runs:
            cache = "warm: as the pass before left it"
            runs[work.subject] = self.add_run(
                work, self.demand(work).tasks, counted.reached, {"ncu": version}, cache=cache
            )
        columns = {}
        for signal, values in profiled.columns.items():
            kept = values[:-1][: len(code)]
            columns[signal] = np.concatenate(
                [kept, np.zeros(len(code) - len(kept), np.int64), [values.sum() - kept.sum()]]
            )
        visit = Visit(counted.reached.launch.index, allocations=counted.allocations, facts=profiled.facts)
        ledger.add_visit(self.capture, runs[work.subject], visit, pa.table(columns))

    def _errors(self) -> list[str]:
        log = self._scratch / "ncu.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        errors = (line.removeprefix("==ERROR==").strip() for line in lines if line.startswith("==ERROR=="))
        return list(dict.fromkeys(error for error in errors if "application returned" not in error))

    def _diagnosis(self, launches: int, unread: str | None) -> str:
        errors = self._errors()
        if any("ERR_NVGPUCTRPERM" in error for error in errors):
            return f"no hardware signals: this user may not read the GPU's counters. {nsight.PERMISSION_REMEDY}"
        if any("resource" in error and "unavailable" in error for error in errors):
            return (
                "no hardware signals: another profiler holds the counters. "
                "Stop it (DCGM, torch.profiler) and run again."
            )
        cause = " ".join(errors[:3]) or unread or "It gave no reason."
        return f"Nsight Compute gave no counters for {launches or 'any'} of the launches. {cause} Try `argus doctor`."
