"""Reduces a kernel's code and its regions' cycles to what the search reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from argus.analysis.advice import gather
from argus.analysis.advice.evidence import IDLE_ROLE
from argus.analysis.advice.kernels import candidates
from argus.analysis.advice.memory import SPILLS
from argus.analysis.advice.waves import TAIL_WAVES
from argus.analysis.instance import InstanceJoin
from argus.binary.flow import Flow
from argus.binary.graph import FlowGraph
from argus.binary.waits import under_tensor_cores
from argus.capture.instructions import Listed
from argus.capture.store import Capture
from argus.evidence.requests import observe
from argus.isa import opcodes as ops
from argus.model.changes import CYCLES
from argus.model.regions import AMBIGUOUS
from argus.model.scopes import ROLE
from argus.tuning.search.results import Evidence, Symptom, Window

_LOADS = ops.GLOBAL_LOAD | ops.ASYNC_COPY | ops.BULK_LOAD
_WAITS_FOR_ALL = ops.TENSOR_SYNC | ops.BARRIER | ops.RESULT_STORE
# The loop in which a warp tries an mbarrier again.
_LONGEST_RETRY = 8


def _waits_for_a_load(row: Listed, loading: set[str]) -> bool:
    """`loading` has the regions that load. A barrier waits for all that came before it, and so tells nothing."""
    return not loading.isdisjoint(row.waits_for) and not row.instruction.is_a(_WAITS_FOR_ALL)


def _flow(listing: Sequence[Listed]) -> Flow:
    reversed_flow = FlowGraph([row.predecessors for row in listing])
    return Flow([row.instruction for row in listing], (), reversed_flow.predecessors)


def _loops(flow: Flow) -> tuple[Counter[int], set[int]]:
    """Each instruction's depth, and those in a loop that loads nothing: they can wait only in its first pass."""
    depths, resting = Counter[int](), set[int]()
    for loop in flow.loops.values():
        has_mbarrier = any(flow.code[index].is_a(ops.MBARRIER) for index in loop)
        if len(loop) > _LONGEST_RETRY or not has_mbarrier:
            depths.update(loop)
        if not has_mbarrier and not any(flow.code[index].is_a(_LOADS) for index in loop):
            resting |= loop
    return depths, resting


class CodeEvidence:
    """The part of the evidence that all launches of a binary share.

    Where warps have roles, those that multiply set the pace: a producer is there to wait.
    """

    def __init__(self, listing: Sequence[Listed]) -> None:
        roles = {role for row in listing for role in row.roles} - {IDLE_ROLE}
        self.working = {role for row in listing if row.instruction.is_tensor for role in row.roles} & roles or roles
        self.has_producer = self.working != roles
        flow = _flow(listing)
        (depths, resting), overlapped = _loops(flow), under_tensor_cores(flow)
        loads = (row.owner for row in listing if row.instruction.is_a(_LOADS))
        loading = {name for owner in loads for name in owner.candidates or (AMBIGUOUS,)}
        inside: dict[str, list[Listed]] = {}
        for row in listing:
            for name in row.windows:
                inside.setdefault(name, []).append(row)
        self._windows, self._producers_windows = dict[str, Window](), dict[str, Window]()
        for name, everyones in inside.items():
            working = [row for row in everyones if not self.working.isdisjoint(row.roles)]
            rows, windows = (working, self._windows) if working else (everyones, self._producers_windows)
            deepest = max(depths[row.instruction.index] for row in rows)
            hot = [row for row in rows if depths[row.instruction.index] == deepest]
            code = [row.instruction for row in hot]
            windows[name] = Window(
                name,
                0,
                len(code),
                sum(row.instruction.is_tensor for row in rows),
                sum(each.is_a(ops.TENSOR_WAIT) for each in code),
                sum(each.is_a(_LOADS) for each in code),
                sum(_waits_for_a_load(row, loading) and row.instruction.index not in resting for row in hot),
                sum(row.instruction.is_a(ops.RESULT_STORE) for row in rows),
                sum(each.is_a(ops.LOCAL_ACCESS) for each in code),
                sum(each.index in overlapped for each in code),
                deepest,
            )

    def windows(self, cycles: Mapping[tuple[str, str], float]) -> tuple[Window, ...]:
        """`cycles` are by role and region."""
        own: dict[str, float] = {}
        for (role, region), value in cycles.items():
            if role in self.working and value:
                own[region] = own.get(region, 0) + value
        total = sum(own.values())
        return tuple(
            replace(self._windows.get(region, Window(region, 0)), share=round(value / total, 4))
            for region, value in own.items()
        )

    def with_savings(self, windows: Sequence[Window], savings: Mapping[str, float]) -> tuple[Window, ...]:
        """A producer's region has no share of the working warps' cycles, but may have a saving."""
        known, every = {window.region for window in windows}, self._windows | self._producers_windows
        others = (window for name, window in every.items() if name in savings and name not in known)
        return tuple(replace(window, saving=savings.get(window.region)) for window in (*windows, *others))


def of_capture(capture: Capture) -> Evidence | None:
    """None if it has no kernel that was timed."""
    joins = [InstanceJoin(capture, instance) for instance in capture.manifest.probed]
    if not (total_ns := sum(map(gather.duration_ns, joins))):
        return None
    join = max(joins, key=gather.duration_ns)
    name, regions = join.instance.kernel, {join.instance.path(region): region for region in join.regions}
    rows = join.measurements(observe(signals=CYCLES, scope=ROLE))
    cycles = {(str(m.context[ROLE]), regions[m.region]): m.value for m in rows}
    has_spills = any((finding.kind, finding.kernel) == (SPILLS, name) for finding in capture.manifest.findings)
    kernel = gather.kernel_of(join, has_spills=has_spills)
    # `unused` has the tail, also where it is too small for a finding.
    decided = (
        candidate
        for candidate in candidates(kernel)
        if candidate.confidence != "undecided" and candidate.cause != TAIL_WAVES
    )
    code, savings = CodeEvidence(join.listing), {each.target: round(each.share.value, 4) for each in kernel.savings}
    return Evidence(
        name,
        code.with_savings(code.windows(cycles), savings),
        tuple(Symptom(candidate.cause, candidate.share, candidate.region) for candidate in decided),
        gather.duration_ns(join) / total_ns,
        kernel.unused or 0.0,
        kernel.shape.ctas if kernel.shape else 0,
        kernel.ctas_per_sm or 0,
        code.has_producer,
        kernel.sms or 0,
    )
