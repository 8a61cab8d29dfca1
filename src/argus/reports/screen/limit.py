"""The first lines of the screen: how long the program's step or its kernel takes, and what most of that is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from argus.analysis.advice.gather import duration_ns
from argus.analysis.join import Joined
from argus.evidence import registry
from argus.evidence.timeline.idle import CAUSES
from argus.model.changes import IDLE_TIME, KERNEL_TIME, PARTS
from argus.model.steps import Step
from argus.model.units import counted, duration
from argus.reports import heaviest
from argus.reports.screen.lines import Line, wrapped
from argus.reports.wording import PART_NAMES, short, short_path

_NAME_COLUMNS, _KIND_COLUMNS = 40, 26
_UNEVEN = 0.1
_SLOWED = 0.02


def shown_steps(joined: Joined) -> list[Step]:
    """Those that can be averaged: the ranks' that repeat as often as most do. Without any, the whole timelines."""
    counts = Counter(step.found for step in joined.steps if step.steady)
    usual = counts.most_common(1)[0][0] if counts else 0
    return [step for step in joined.steps if step.found == usual]


def _parts(steps: Sequence[Step]) -> dict[str, float]:
    means = {signal: fmean(step.parts_ns[signal] for step in steps) for signal in PARTS}
    return dict(sorted(means.items(), key=lambda item: -item[1]))


def _idle_cause(steps: Sequence[Step], parts: dict[str, float]) -> Iterator[str]:
    causes = Counter[str]()
    for each in (each for step in steps for each in step.spent if each.cause):
        causes[each.cause or ""] += round(each.time_ns)
    if causes.total() and parts[IDLE_TIME] >= _UNEVEN * sum(parts.values()):
        named = (f"{CAUSES[cause]} ({ns / causes.total():.0%})" for cause, ns in causes.most_common(2))
        count = 1 + (causes.most_common(1)[0][1] < 0.75 * causes.total())
        yield f"Why it is idle: {'; '.join([*named][:count])}."


def _recording(steps: Sequence[Step], step_ns: float) -> Iterator[str]:
    if (added_ns := fmean(step.recording_ns for step in steps)) >= _SLOWED * step_ns:
        yield f"Recording adds an estimated {duration(added_ns)} of idle time. Savings are shares of the rest."


def _spread(steps: Sequence[Step], step_ns: float) -> Iterator[str]:
    least, most = (choose(steps, key=lambda step: step.parts_ns[KERNEL_TIME]) for choose in (min, max))
    low, high = least.parts_ns[KERNEL_TIME], most.parts_ns[KERNEL_TIME]
    if high - low >= _UNEVEN * step_ns:
        yield f"Kernel time is uneven: {duration(low)} on rank {least.rank}, {duration(high)} on rank {most.rank}."


def _kinds(step: Step) -> Iterator[str]:
    if step.kinds:
        named = (f"{k.steps:,} of {duration(k.duration_ns)} ({short(k.kernel, _KIND_COLUMNS)})" for k in step.kinds[:3])
        yield f"That is a mean of {len(step.kinds)} kinds, by their heaviest kernels: {', '.join(named)}."


def _basis(joined: Joined, steps: Sequence[Step]) -> str:
    first, ranks = steps[0], ""
    if len(joined.steps) > 1:
        of_all = f" of {len(joined.steps):,}" * (len(steps) < len(joined.steps))
        ranks = f", on {len(steps):,}{of_all} ranks"
    if not first.steady:
        return f"No step repeats, so that is all the time from its first work to its last{ranks}, with any warm-up."
    kernels = [each for each in first.spent if each.signal == KERNEL_TIME]
    if first.region:
        what = f'the region "{short_path(first.region, _NAME_COLUMNS)}"'
    elif (launches := round(sum(each.launches for each in kernels))) > 1:
        what = f"a sequence of {launches:,} kernels"
    else:
        heaviest_kernel = max(kernels, key=lambda each: each.time_ns, default=None)
        what = f"one launch of {short((heaviest_kernel and heaviest_kernel.kernel) or 'a graph', _NAME_COLUMNS)}"
    return f"A step is {what}. Averaged: {first.steady:,} of {first.found:,} steps, without warm-up{ranks}."


def _of_steps(joined: Joined, steps: Sequence[Step]) -> Iterator[str]:
    parts = _parts(steps)
    whole_ns, (largest, largest_ns) = sum(parts.values()), next(iter(parts.items()))
    what = "A steady step takes" if steps[0].steady else "The GPU's work spans"
    yield f"{what} {duration(whole_ns)}. Its largest part is {PART_NAMES[largest]}: {largest_ns / whole_ns:.0%}."
    listed = (f"{PART_NAMES[signal]} {duration(ns)}" for signal, ns in parts.items() if ns >= 0.005 * whole_ns)
    yield f"Parts: {', '.join(listed)}."
    yield from _kinds(steps[0])
    yield from _idle_cause(steps, parts)
    yield from _recording(steps, whole_ns)
    yield from _spread(steps, whole_ns)
    yield _basis(joined, steps)


def _of_kernels(joined: Joined) -> Iterator[str]:
    """Without a timeline to weigh them, the slowest launch leads."""
    timed = [section for section in joined.sections if duration_ns(section.join)]
    if timed:
        slowest = max(timed, key=lambda section: duration_ns(section.join))
        among = f", the slowest of {len(timed):,} measured kernels," * (len(timed) > 1)
        name = short(slowest.instance.kernel, _NAME_COLUMNS)
        yield f"{name}{among} takes {duration(duration_ns(slowest.join))} a launch."
        yield "The capture has no timeline, so no step is known."
    elif joined.runs and all(registry.is_static(run.collector) for run in joined.runs):
        yield f"What the compiler made of {counted(len(joined.sections), 'kernel')}. Nothing was run, or timed."
    elif joined.summaries:
        yield "Totals from another profiler. They have no timeline, so no step is known."
    else:
        yield "No kernel's duration was measured, and there is no timeline."


def _sentences(joined: Joined) -> Iterator[str]:
    steps, system = shown_steps(joined), joined.system
    if steps and (steps[0].steady or not joined.sections):
        yield from _of_steps(joined, steps)
    elif system and system.overview:
        kernels = heaviest.summed(system.overview, KERNEL_TIME, lambda _: [""]).get("")
        ranks = f", summed over {len(system.runs):,} ranks" * (len(system.runs) > 1)
        if kernels:
            yield f"The program's kernels take {duration(kernels.value)} in all{ranks}."
            yield "No step repeats away from Argus's pauses, so totals include any warm-up."
        else:
            yield f"The timeline lasts {duration(max(run.span_ns for run in system.runs))}, and has no kernel time."
    else:
        yield from _of_kernels(joined)


def lines(joined: Joined, width: int) -> list[Line]:
    first, *rest = _sentences(joined)
    found = wrapped("PARTIAL: " * joined.is_partial + first, width, "bold", most=2)
    return [*found, *(line for each in rest for line in wrapped(each, width, first="  ", rest="    ", most=2))]
