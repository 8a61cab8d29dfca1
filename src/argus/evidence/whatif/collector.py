"""Times each variant on a copy of a launch, in turn with the kernel and with a control that lacks nothing.

A variant's results are wrong, so it never runs in place of a launch.
"""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from argus.capture import ledger
from argus.evidence.base import Collector, NotNow, PreparedKernel, Unavailable, ask, remembered
from argus.evidence.reference.collector import REPLAY_CACHE, REPLAYING
from argus.evidence.whatif import WHAT_IF
from argus.evidence.whatif.deletions import facts_of, what_ifs_of
from argus.model.conflicts import CollectorSpec, Demand, Effect, Task, Traits
from argus.model.runs import LaunchResult
from argus.target import protocol as p
from argus.variants.errors import Declined
from argus.variants.what_if.variant import control

# The columns of a launch's table. It has a row for each round of replays.
CLEAN_NS, CONTROL_NS, VARIANT_NS = "clean_ns", "control_ns", "variant_ns"
_DELETING = Traits(frozenset({Effect.PATCHES_CODE}))
# Each has a run of its own, so that one which faults costs no other answer.
_VARIANTS = {"variants": 1.0}


@remembered
def _control(prepared: PreparedKernel) -> p.Probed:
    try:
        return p.Probed(control(facts_of(prepared)), 0)
    except Declined as error:
        raise Unavailable(f"it has no control: {error}") from error


class WhatIfs(Collector):
    spec = CollectorSpec(WHAT_IF, (WHAT_IF,), REPLAYING, run_cost_s=0.3)

    @classmethod
    def demand(cls, prepared: PreparedKernel) -> Demand:
        names = [name for name, made in what_ifs_of(prepared).items() if made.image]
        if names and prepared.no_copy:
            raise Unavailable(f"a what-if runs only on a copy, and the launch can't be copied: {prepared.no_copy}")
        return Demand(cls.spec, tuple(Task(name, _DELETING, _VARIANTS) for name in names), _VARIANTS)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._failed: set[tuple[str, str]] = set()

    def measure(self, prepared: PreparedKernel, reached: p.Reached, handle: p.LaunchHandle) -> None:
        unchanged = _control(prepared)
        for task in (task for task in self.tasks(prepared) if (prepared.instance, task.name) not in self._failed):
            try:
                table = _timed(handle, unchanged, p.Probed(what_ifs_of(prepared)[task.name].image, 0))
            except NotNow:
                raise
            except Unavailable as error:
                self._failed.add((prepared.instance, task.name))
                message = f'the what-if "{task.name}" has no time at launch {reached.launch.index} or later: {error}.'
                self.note(prepared, "what_if_failed", "missing", message)
            else:
                run = self.run_of(prepared, [task], reached, {}, cache=REPLAY_CACHE)
                ledger.add_result(self.capture, run, LaunchResult(reached.launch.index), table)


def _timed(handle: p.LaunchHandle, unchanged: p.Probed, variant: p.Probed) -> pa.Table:
    replayed = ask(handle, p.Replay((unchanged, variant)), p.Replayed)
    outcomes = dict(zip((CLEAN_NS, CONTROL_NS, VARIANT_NS), (replayed.clean, *replayed.variants), strict=True))
    if len({outcome.ctas_per_sm for outcome in outcomes.values()}) > 1:
        raise Unavailable("the driver fits another number of its CTAs on an SM")
    return pa.table({name: [round(each) for each in outcome.durations_ns] for name, outcome in outcomes.items()})
