"""Time by region, from clock probes spliced into the kernel's machine code."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

import pyarrow as pa

from argus.capture import ledger
from argus.capture.store import Capture
from argus.collectors.base import Collector, Progress, Unavailable, Work, ask
from argus.collectors.reference import REPLAY_CACHE, REPLAYING
from argus.model.conflicts import CollectorSpec, Demand, Effect, Task, Traits
from argus.model.runs import Variant, Visit
from argus.planner.plan import plan_runs
from argus.probes import addresses, record, resources
from argus.probes.addresses import Declined
from argus.probes.splice import Patch, columns_for, splice
from argus.probes.windows import probe_weights
from argus.target import protocol as p

REGISTERS = "registers for totals"
OVERHEAD = "percent of slowdown"
_MAX_BUFFER_BYTES = 1 << 30
# Totals have 32 bits, and no sm_90 GPU runs above 2.5 GHz.
_LONGEST_NS = 2**32 / 2.5
# Vector probes resolve shorter windows, so uniform ones must be lighter by this much to be chosen.
_UNIFORM_MARGIN = 0.003
_PATCHING = Traits(frozenset({Effect.PATCHES_CODE}), {Effect.CHANGES_SCHEDULE: "the kernel's own schedule"})


@dataclass
class _Group:
    """The tasks of one run. A patch holds the buffer's address, so it is made again if the buffer moves."""

    tasks: tuple[Task, ...]
    uniform: bool = False
    run: str | None = None
    patched: tuple[int, Patch] | None = None

    @property
    def names(self) -> list[str]:
        return [task.name for task in self.tasks]


class Probes(Collector):
    spec = CollectorSpec("probes", ("time",), REPLAYING, run_cost_s=0.8)

    def __init__(self, capture: Capture, start: int, progress: Progress) -> None:
        super().__init__(capture, start, progress)
        self._groups: dict[str, list[_Group]] = {}

    @classmethod
    def demand(cls, work: Work) -> Demand:
        wanted = [region for region, groups in work.wanted.items() if "time" in groups]
        if not wanted:
            return Demand(cls.spec, ())
        try:
            addresses.find(work.kernel)
        except Declined as error:
            raise Unavailable(f"probes can't be spliced into it, because {error}") from error
        # A region without a window of its own is bounded by the windows that it lies in.
        hosts = {
            label for label, owner in zip(work.windows.labels, work.owners, strict=False) if owner.region in wanted
        }
        timed = [name for name in work.windows.names if name in wanted] or sorted(hosts)
        capacity = resources.capacity(work.kernel, work.shape)
        limit = capacity if len(timed) == len(work.windows.names) <= capacity else capacity - 1
        if limit < 1:
            raise Unavailable("it leaves no registers for probes at its occupancy")
        return Demand(cls.spec, tuple(Task(name, _PATCHING, {REGISTERS: 1}) for name in timed), {REGISTERS: limit})

    def visit(self, work: Work, reached: p.Reached, site: p.Site) -> None:
        if work.subject not in self._groups:
            self._groups[work.subject] = [
                self._lighter(work, tasks, reached, site) for tasks in plan_runs(self.demand(work))[0]
            ]
        groups = self._groups[work.subject]
        runs = self.capture.manifest.runs
        # Runs are divided only before any has a launch, so that all of them cover the same launches.
        may_divide = not any(group.run and runs[group.run].visits for group in groups)
        pending = list(groups)
        while pending:
            probed = self._variants(work, pending, site)
            try:
                if work.no_replay:
                    raise Unavailable(work.no_replay)
                replayed = ask(site, p.Replay(tuple(probed)), p.Replayed)
            except Unavailable as error:
                turn = min(range(len(pending)), key=lambda n: len(runs[run].visits) if (run := pending[n].run) else 0)
                replayed = ask(site, p.RunProbed(probed[turn]), p.Replayed)
                self._store(work, reached, pending[turn], replayed, replayed.variants[0], unchecked=str(error))
                return
            measured, pending = pending, []
            for group, outcome in zip(measured, replayed.variants, strict=True):
                slowdown = _visit(reached, replayed, outcome).slowdown or 1.0
                parts = self._divided(work, group, slowdown) if may_divide else []
                self._store(work, reached, group, replayed, outcome, superseded=bool(parts))
                if parts:
                    self.progress(
                        f"{work.kernel.name}: probes cost {slowdown - 1:.1%}: spreading them over {len(parts)} runs"
                    )
                    at = groups.index(group)
                    groups[at : at + 1] = parts
                    pending += parts

    def _lighter(self, work: Work, tasks: tuple[Task, ...], reached: p.Reached, site: p.Site) -> _Group:
        """Tries both kinds of probe. Which disturbs less depends on what the kernel is short of."""
        vector, uniform = _Group(tasks), _Group(tasks, uniform=True)
        with contextlib.suppress(Unavailable):
            probed = self._variants(work, [vector], site)
            if not work.no_replay and vector.patched and not vector.patched[1].uniform:
                replayed = ask(site, p.Replay((*probed, *self._variants(work, [uniform], site))), p.Replayed)
                first, second = (_visit(reached, replayed, outcome).slowdown or 1.0 for outcome in replayed.variants)
                if second < first - _UNIFORM_MARGIN and uniform.patched and not uniform.patched[1].waits_for_loads:
                    return uniform
        return vector

    def _variants(self, work: Work, groups: list[_Group], site: p.Site) -> list[p.Probed]:
        size = max(record.buffer_bytes(work.shape, len(columns_for(work.windows, group.names))) for group in groups)
        if size > _MAX_BUFFER_BYTES:
            raise Unavailable(
                f"the records of its {work.shape.warps:,} warps would take over 1 GiB. Use a smaller grid"
            )
        address = ask(site, p.Reserve(size), p.Reserved).address
        variants = []
        for group in groups:
            if not group.patched or group.patched[0] != address:
                try:
                    group.patched = (
                        address,
                        splice(work.kernel, work.windows, group.names, work.shape, address, uniform=group.uniform),
                    )
                except Declined as error:
                    raise Unavailable(f"probes can't be spliced into it, because {error}") from error
            patch = group.patched[1]
            variants.append(p.Probed(patch.image, patch.buffer_bytes, record.record_words(len(patch.columns))))
        return variants

    def _divided(self, work: Work, group: _Group, slowdown: float) -> list[_Group]:
        """Plans the group again, with the measured cost shared out by how often each region's probes should run."""
        budget = self.capture.manifest.request.max_overhead
        if slowdown - 1 <= budget:
            return []
        weights = probe_weights(work.kernel, work.windows)
        scale = (slowdown - 1) / sum(weights[name] for name in group.names)
        tasks = tuple(replace(task, uses={OVERHEAD: 100 * scale * weights[task.name]}) for task in group.tasks)
        runs, _ = plan_runs(Demand(self.spec, tasks, {OVERHEAD: 100 * budget}))
        return [_Group(tasks, group.uniform) for tasks in runs] if len(runs) > 1 else []

    def _store(
        self,
        work: Work,
        reached: p.Reached,
        group: _Group,
        replayed: p.Replayed,
        outcome: p.Outcome,
        *,
        unchecked: str = "",
        superseded: bool = False,
    ) -> None:
        assert group.patched
        patch = group.patched[1]
        if max(outcome.durations_ns) > _LONGEST_NS:
            raise Unavailable(
                f"it runs for over {_LONGEST_NS / 1e9:.1f} s, which overflows the probes. Use a smaller input"
            )
        if patch.waits_for_loads:
            message = "a probe shares a scoreboard with loads, so their wait may show in an earlier region."
            self.note(work, "shared_scoreboard", "warning", f"{message} Compare with the PC samples.")
        if group.run is None:
            added = len(patch.origins) - len(work.kernel.instructions)
            variant = Variant(
                "uniform" if patch.uniform else "vector",
                patch.columns,
                patch.registers,
                outcome.ctas_per_sm,
                replayed.clean.ctas_per_sm,
                added,
                sum(origin is not None for origin in patch.origins),
            )
            cache = "as the program left it" if unchecked else REPLAY_CACHE
            group.run = self.add_run(work, group.tasks, reached, {}, cache=cache, variant=variant)
        visit = replace(_visit(reached, replayed, outcome), unchecked=unchecked)
        if superseded:
            ledger.supersede(self.capture, group.run)
            ledger.add_visit(self.capture, group.run, visit)
            return
        records = record.decode(outcome.records, work.shape, len(patch.columns))
        if lost := work.shape.warps - len(records.cta):
            message = f"{lost:,} of {work.shape.warps:,} warps wrote no record, and are in no time signal."
            self.note(work, "records_lost", "missing", message)
        cycles = {f"cycles_{column}": records.cycles[:, column] for column in range(len(patch.columns))}
        table = pa.table({"cta": records.cta, "warp": records.warp, "sm": records.sm, **cycles})
        ledger.add_visit(self.capture, group.run, visit, table)


def _visit(reached: p.Reached, replayed: p.Replayed, outcome: p.Outcome) -> Visit:
    return Visit(
        reached.launch.index,
        durations_ns=outcome.durations_ns,
        clean_durations_ns=replayed.clean.durations_ns,
        event_ns=replayed.event_ns,
        allocations=replayed.allocations,
        clean_digests=replayed.clean.digests,
        digests=outcome.digests,
        totals=outcome.totals,
    )
