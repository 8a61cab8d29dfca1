"""Time by region, from clock probes spliced into the kernel's machine code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa

from argus.capture import ledger
from argus.capture.store import Capture
from argus.evidence.base import PATCHING, Collector, InPlace, NoTotals, PreparedKernel, Unavailable, ask, result_of
from argus.evidence.reference.collector import OWN_LAUNCH_CACHE, REPLAY_CACHE, REPLAYING
from argus.evidence.time import PROBES, selection
from argus.model.conflicts import CollectorSpec, Demand, Task
from argus.model.progress import Doing, Progress
from argus.model.runs import REFERENCE, RunnerUp, Variant
from argus.planner.plan import plan_runs
from argus.target import protocol as p
from argus.variants.errors import Declined
from argus.variants.totals import record
from argus.variants.totals.splice import Patch, splice, splice_calibration
from argus.variants.windows import EMPTY_WINDOWS, probe_weights

REGISTERS = "registers for totals"
OVERHEAD = "percent of slowdown"
# Totals have 32 bits, and no sm_90 GPU runs above 2.5 GHz.
_LONGEST_NS = 2**32 / 2.5
# Vector probes resolve shorter windows, so uniform ones must be lighter by this much to be chosen.
_UNIFORM_MARGIN = 0.003


@dataclass
class _Group:
    """The tasks of one run.

    Another process may choose the other kind of probe, so a `runner_up` is replayed too, for `argus diff`.
    """

    tasks: tuple[Task, ...]
    uniform: bool = False
    probe_cycles: float | None = None
    run: str | None = None
    runner_up: _Group | None = None

    @property
    def names(self) -> list[str]:
        return [task.name for task in self.tasks]

    def part(self, tasks: tuple[Task, ...]) -> _Group:
        return _Group(tasks, self.uniform, self.probe_cycles, runner_up=self.runner_up and self.runner_up.part(tasks))


class Probes(Collector):
    spec = CollectorSpec(PROBES, ("time",), REPLAYING, run_cost_s=0.8)

    def __init__(self, capture: Capture, start: int, progress: Progress) -> None:
        super().__init__(capture, start, progress)
        self._groups: dict[str, list[_Group]] = {}

    @classmethod
    def demand(cls, prepared: PreparedKernel) -> Demand:
        if not selection.totalled(prepared):
            return Demand(cls.spec, ())
        timed = selection.timed_windows(prepared)
        tasks = tuple(Task(name, PATCHING, {REGISTERS: 1}) for name in timed)
        return Demand(cls.spec, tasks, {REGISTERS: selection.totals_per_run(prepared)})

    def prepare(self, prepared: PreparedKernel, handle: p.LaunchHandle) -> None:
        for uniform in (False, True):
            for tasks in self.planned(prepared):
                prepared.builder.ahead(*_totals(prepared, _Group(tasks, uniform)))
        for uniform in (False, True):
            prepared.builder.ahead(*_calibration(prepared, uniform))

    def in_place(self, prepared: PreparedKernel, handle: p.LaunchHandle) -> list[InPlace]:
        def build(group: _Group) -> tuple[p.Probed, Callable[[p.Reached, p.Replayed], None]]:
            def store(reached: p.Reached, replayed: p.Replayed) -> None:
                self._store(prepared, reached, group, replayed, replayed.variants[0])

            return _probed(self._patch(prepared, group)), store

        if prepared.instance not in self._groups:
            self._groups[prepared.instance] = [_Group(tasks) for tasks in self.planned(prepared)]
        return [InPlace(group.tasks, partial(build, group)) for group in self._groups[prepared.instance]]

    def measure(self, prepared: PreparedKernel, reached: p.Reached, handle: p.LaunchHandle) -> None:
        runs = self.capture.manifest.runs
        for clean in runs.values():
            if (clean.instance, clean.collector) == (prepared.instance, REFERENCE) and clean.results:
                self._check_length(prepared, clean.results[-1].durations_ns)
        if prepared.instance not in self._groups:
            lighter = [self._lighter(prepared, tasks, reached, handle) for tasks in self.planned(prepared)]
            self._groups[prepared.instance] = [self._calibrated(prepared, group, handle) for group in lighter]
        groups = self._groups[prepared.instance]
        # Runs are divided only before any has a launch, so that all of them cover the same launches.
        may_divide = not any(group.run and runs[group.run].results for group in groups)
        pending = list(groups)
        while pending:
            replayed = self._replayed(
                prepared, [*pending, *(each.runner_up for each in pending if each.runner_up)], handle
            )
            measured, pending = pending, []
            seconds = iter(replayed.variants[len(measured) :])
            for group, outcome in zip(measured, replayed.variants, strict=False):
                second = _runner_up(reached, replayed, outcome, next(seconds)) if group.runner_up else None
                slowdown = result_of(reached, replayed, outcome).slowdown or 1.0
                parts = self._divided(prepared, group, slowdown) if may_divide else []
                self._store(prepared, reached, group, replayed, outcome, second, superseded=bool(parts))
                if parts:
                    cost = f"probes cost {slowdown - 1:.1%}"
                    self.progress(Doing(f"{prepared.kernel.label}: {cost}: spreading them over {len(parts)} runs"))
                    at = groups.index(group)
                    groups[at : at + 1] = parts
                    pending += parts

    def _lighter(
        self, prepared: PreparedKernel, tasks: tuple[Task, ...], reached: p.Reached, handle: p.LaunchHandle
    ) -> _Group:
        """Tries both kinds of probe. Which disturbs less depends on what the kernel is short of."""
        vector, uniform = _Group(tasks), _Group(tasks, uniform=True)
        with contextlib.suppress(Unavailable):
            if not self._patch(prepared, vector).uniform:
                replayed = self._replayed(prepared, [vector, uniform], handle)
                first, second = (result_of(reached, replayed, outcome).slowdown or 1.0 for outcome in replayed.variants)
                if (patch := self._patch(prepared, uniform)).uniform and not patch.waits_for_loads:
                    chosen, other = (uniform, vector) if second < first - _UNIFORM_MARGIN else (vector, uniform)
                    return replace(chosen, runner_up=other)
        return vector

    def _calibrated(self, prepared: PreparedKernel, group: _Group, handle: p.LaunchHandle) -> _Group:
        """Without registers for two totals, a probe's cost stays unmeasured."""
        with contextlib.suppress(Unavailable, Declined):
            patch = prepared.builder.get(*_calibration(prepared, self._patch(prepared, group).uniform))
            buffer = ask(handle, p.Try(_probed(patch)), p.Tried).records
            if len(cycles := record.decode(buffer, prepared.shape, 2).cycles):
                group.probe_cycles = float(np.median(cycles[:, 0])) / EMPTY_WINDOWS
        return group

    def _check_length(self, prepared: PreparedKernel, durations_ns: Sequence[float]) -> None:
        if max(durations_ns, default=0) > _LONGEST_NS:
            raise self._no_totals(prepared, f"it runs for over {_LONGEST_NS / 1e9:.1f} s, which overflows a total")

    def _no_totals(self, prepared: PreparedKernel, reason: str) -> Unavailable:
        """A trace takes over only if it can cover all the launches that are kept."""
        runs = (self.capture.manifest.runs[group.run] for group in self._groups.get(prepared.instance, ()) if group.run)
        return (Unavailable if any(run.results and not run.superseded for run in runs) else NoTotals)(reason)

    def _patch(self, prepared: PreparedKernel, group: _Group) -> Patch:
        try:
            return prepared.builder.get(*_totals(prepared, group))
        except Declined as error:
            raise self._no_totals(prepared, f"probes can't be spliced into it, because {error}") from error

    def _replayed(self, prepared: PreparedKernel, groups: Sequence[_Group], handle: p.LaunchHandle) -> p.Replayed:
        for group in groups[1:]:
            prepared.builder.ahead(*_totals(prepared, group))
        return ask(handle, p.Replay(tuple(_probed(self._patch(prepared, group)) for group in groups)), p.Replayed)

    def _divided(self, prepared: PreparedKernel, group: _Group, slowdown: float) -> list[_Group]:
        """Plans the group again, with the measured cost shared out by how often each region's probes should run."""
        budget = self.capture.manifest.request.max_overhead
        if slowdown - 1 <= budget:
            return []
        weights = probe_weights(prepared.kernel, prepared.windows)
        scale = (slowdown - 1) / sum(weights[name] for name in group.names)
        tasks = tuple(replace(task, uses={OVERHEAD: 100 * scale * weights[task.name]}) for task in group.tasks)
        runs, _ = plan_runs(Demand(self.spec, tasks, {OVERHEAD: 100 * budget}))
        return [group.part(tasks) for tasks in runs] if len(runs) > 1 else []

    def _store(
        self,
        prepared: PreparedKernel,
        reached: p.Reached,
        group: _Group,
        replayed: p.Replayed,
        outcome: p.Outcome,
        runner_up: RunnerUp | None = None,
        *,
        superseded: bool = False,
    ) -> None:
        patch, unchecked = self._patch(prepared, group), prepared.no_copy or ""
        self._check_length(prepared, outcome.durations_ns)
        if patch.waits_for_loads:
            message = "a probe shares a scoreboard with loads, so their wait may show in an earlier region."
            self.note(prepared, "shared_scoreboard", "warning", f"{message} Compare with the PC samples.")
        if group.run is None:
            added = len(patch.origins) - len(prepared.kernel.instructions)
            variant = Variant(
                "uniform" if patch.uniform else "vector",
                patch.columns,
                patch.registers,
                outcome.ctas_per_sm,
                replayed.clean.ctas_per_sm,
                added,
                sum(origin is not None for origin in patch.origins),
                group.probe_cycles,
            )
            cache = OWN_LAUNCH_CACHE if unchecked else REPLAY_CACHE
            group.run = self.add_run(prepared, group.tasks, reached, {}, cache=cache, variant=variant)
        result = replace(result_of(reached, replayed, outcome), unchecked=unchecked, runner_up=runner_up)
        if superseded:
            ledger.supersede(self.capture, group.run)
            ledger.add_result(self.capture, group.run, result)
            return
        records = record.decode(outcome.records, prepared.shape, len(patch.columns))
        if lost := prepared.shape.warps - len(records.cta):
            message = f"{lost:,} of {prepared.shape.warps:,} warps wrote no record, and are in no time signal."
            self.note(prepared, "records_lost", "missing", message)
        cycles = {f"cycles_{column}": records.cycles[:, column] for column in range(len(patch.columns))}
        table = pa.table({"cta": records.cta, "warp": records.warp, "sm": records.sm, **cycles})
        ledger.add_result(self.capture, group.run, result, table)


def _totals(prepared: PreparedKernel, group: _Group) -> tuple[Hashable, Callable[[], Patch]]:
    arguments = prepared.kernel, prepared.windows, group.names, prepared.shape, p.BUFFER_ADDRESS
    return (prepared.build, prepared.shape, *group.names, group.uniform), partial(
        splice, *arguments, uniform=group.uniform
    )


def _calibration(prepared: PreparedKernel, uniform: bool) -> tuple[Hashable, Callable[[], Patch]]:
    make = partial(splice_calibration, prepared.kernel, prepared.shape, p.BUFFER_ADDRESS, uniform=uniform)
    return (prepared.build, prepared.shape, uniform), make


def _runner_up(reached: p.Reached, replayed: p.Replayed, chosen: p.Outcome, other: p.Outcome) -> RunnerUp | None:
    """None if it changed the occupancy, or outputs that the clean kernel gives every time."""
    steady = [len(set(digests)) == 1 for digests in zip(*replayed.clean.digests, strict=True)]
    kept = {tuple(compress(digests, steady)) for digests in (*replayed.clean.digests, *other.digests)}
    slowdown = result_of(reached, replayed, other).slowdown
    is_usable = len(kept) == 1 and other.ctas_per_sm == chosen.ctas_per_sm
    return RunnerUp(slowdown, other.totals) if slowdown and is_usable else None


def _probed(patch: Patch) -> p.Probed:
    return p.Probed(patch.image, patch.buffer_bytes, record.record_words(len(patch.columns)))
