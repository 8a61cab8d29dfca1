"""Times each variant on a copy of a launch, in turn with the kernel and with a control that lacks nothing.

A variant's results are wrong, so it never runs in place of a launch.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from math import inf
from statistics import median
from typing import Any

import pyarrow as pa

from argus.capture import ledger
from argus.capture.manifest import clocks_file
from argus.evidence.base import Collector, NotNow, PreparedKernel, Unavailable, ask
from argus.evidence.reference.collector import REPLAY_CACHE, REPLAYING
from argus.evidence.whatif import WHAT_IF, cycles
from argus.evidence.whatif.deletions import (
    UNCHANGED,
    Deletions,
    build_ahead,
    is_unasked,
    launched_on,
    severity_of_gaps,
    targets_of,
    variant_of,
)
from argus.evidence.whatif.savings import CLEAN_NS, COLUMNS, VARIANT_NS
from argus.model.conflicts import CollectorSpec, Demand, Effect, Task, Traits
from argus.model.runs import LaunchResult
from argus.target import protocol as p

_DELETING = Traits(frozenset({Effect.PATCHES_CODE}))

# For a kernel's what-ifs that nobody asked for. They get one launch, unless that gives too few rounds.
BUDGET_S, _ENOUGH_ROUNDS, _UNASKED_ROUNDS = 3.0, 9, 11
# A single target of Argus's own choice that saves this share gets its cycles too: a higher clock can be all of that.
_LEAST_CLOCKED = 0.05


class WhatIfs(Collector):
    """Its planned run is divided by target, so that a variant which faults costs no other answer."""

    spec = CollectorSpec(WHAT_IF, (WHAT_IF,), REPLAYING)

    @classmethod
    def demand(cls, prepared: PreparedKernel) -> Demand:
        if (names := targets_of(prepared)) and prepared.no_copy:
            raise Unavailable(f"a what-if runs only on a copy, and the launch can't be copied: {prepared.no_copy}")
        return Demand(cls.spec, tuple(Task(name, _DELETING, cost_s=0.1) for name in names))

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # By instance: the targets that get no further launch, and the end of its budget.
        self._done: defaultdict[str, set[str]] = defaultdict(set)
        self._deadlines_s: dict[str, float] = {}
        self._without_clocks: set[str] = set()

    def tasks(self, prepared: PreparedKernel) -> tuple[Task, ...]:
        return tuple(task for task in super().tasks(prepared) if task.name not in self._done[prepared.instance])

    def prepare(self, prepared: PreparedKernel, handle: p.LaunchHandle) -> None:
        build_ahead(prepared)

    def measure(self, prepared: PreparedKernel, reached: p.Reached, handle: p.LaunchHandle) -> None:
        is_first = prepared.instance not in self._deadlines_s
        budget_s = BUDGET_S if is_unasked(prepared.request) else inf
        deadline_s = self._deadlines_s.setdefault(prepared.instance, time.monotonic() + budget_s)
        tried, tasks = list[str](), self.tasks(prepared)
        for task in itertools.takewhile(lambda _: not tried or time.monotonic() < deadline_s, tasks):
            tried.append(task.name)
            if not self._wants_more(prepared, task, reached, handle):
                self._done[prepared.instance].add(task.name)
        if is_first:
            Deletions.record(self.capture, prepared, tried, reached.gpu.sms)
        if left := [task.name for task in tasks if task.name not in tried and is_first]:
            self._done[prepared.instance].update(left)
            message = f"{len(left)} of its {len(tasks)} what-ifs found no time. --signals whatif times them all."
            self.note(prepared, "what_ifs_left", "note", message)

    def _wants_more(self, prepared: PreparedKernel, task: Task, reached: p.Reached, handle: p.LaunchHandle) -> bool:
        """Times a target at one launch, if it has a variant."""
        if not (variant := variant_of(prepared, task.name, reached.gpu.sms)).image:
            return False
        try:
            if not (unchanged := variant_of(prepared, UNCHANGED)).image:
                raise Unavailable(f"it has no control: {unchanged.deletion.declined}")
            percent = launched_on(prepared, reached.gpu.sms).carveout_percent if variant.wants_l1 else None
            changed = p.Probed(variant.image, 0, grid=variant.grid, carveout_percent=percent)
            variants = p.Probed(unchanged.image, 0), changed
            most_ctas = prepared.shape.ctas_for_one_of(reached.gpu.sms)
            table = _timed(handle, p.Replay(variants, _rounds(prepared)), variant.scale, most_ctas)
        except NotNow:
            raise
        except Unavailable as error:
            message = f'the what-if "{task.name}" has no time at launch {reached.launch.index} or later: {error}.'
            self.note(prepared, "what_if_failed", severity_of_gaps(prepared.request), message)
            return False
        run = self.run_of(prepared, [task], reached, {}, cache=REPLAY_CACHE)
        facts: dict[str, float] = {}
        is_notable = not prepared.request.what_ifs and "+" not in task.name and _saves_much(table)
        if (is_notable or not is_unasked(prepared.request)) and (clocked := self._clocked(prepared, handle, variants)):
            self.capture.write_table(clocks_file(run, reached.launch.index), cycles.table_of(clocked, variant.scale))
            facts[cycles.STEP_NS] = clocked.step_ns * max(variant.scale, 1)
        ledger.add_result(self.capture, run, LaunchResult(reached.launch.index, facts=facts), table)
        return not is_unasked(prepared.request) or table.num_rows < _ENOUGH_ROUNDS

    def _clocked(
        self, prepared: PreparedKernel, handle: p.LaunchHandle, variants: tuple[p.Probed, ...]
    ) -> p.Clocked | None:
        """One failure ends the readings, since each may cost a worker."""
        if prepared.instance in self._without_clocks:
            return None
        try:
            return ask(handle, p.Clock(variants, _rounds(prepared)), p.Clocked)
        except Unavailable as error:
            self._without_clocks.add(prepared.instance)
            self.note(prepared, "what_if_clocks", "note", f"what-ifs have times, but lack cycles and clocks: {error}.")
            return None


def _rounds(prepared: PreparedKernel) -> int:
    return _UNASKED_ROUNDS if is_unasked(prepared.request) else p.MOST_ROUNDS


def _saves_much(table: pa.Table) -> bool:
    clean_ns, variant_ns = (median(table[name].to_pylist() or [0]) for name in (CLEAN_NS, VARIANT_NS))
    return bool(variant_ns < (1 - _LEAST_CLOCKED) * clean_ns)


def _timed(handle: p.LaunchHandle, replay: p.Replay, scale: float, most_ctas: int) -> pa.Table:
    """The grid has `most_ctas` for an SM. A variant with a smaller carve-out has lost nothing while those fit."""
    replayed = ask(handle, replay, p.Replayed)
    outcomes = dict(zip(COLUMNS, (replayed.clean, *replayed.variants), strict=True))
    if len({min(outcome.ctas_per_sm, most_ctas) for outcome in outcomes.values()}) > 1:
        raise Unavailable("the driver fits another number of its CTAs on an SM")
    columns = {name: outcome.durations_ns for name, outcome in outcomes.items()}
    columns[VARIANT_NS] = tuple(scale * each for each in columns[VARIANT_NS])
    return pa.table({name: list(map(round, durations_ns)) for name, durations_ns in columns.items()})
