"""The trials of two timelines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from argus.analysis.diff import drift, matching, noise
from argus.analysis.diff.drift import Drift
from argus.analysis.diff.entries import LAUNCH, Repeats
from argus.analysis.diff.noise import FEWEST_REPEATS, Estimate
from argus.analysis.diff.trials import Trial
from argus.analysis.system.facts import path_of
from argus.model.changes import HOST_TIME, IDLE_TIME, KERNEL_TIME, KERNELS, Change, Detail

_Pair = tuple[Repeats | None, Repeats | None]


def _pairs(before: Sequence[Repeats], after: Sequence[Repeats], by_rank: bool) -> list[_Pair]:
    return matching.pairs(
        before,
        after,
        lambda each: (each.rank * by_rank, each.signal, each.host, each.kernel),
        lambda each: (each.rank * by_rank, each.signal, each.host, each.kernel and matching.stem(each.kernel)),
        lambda each: (each.rank * by_rank, each.signal, each.kernel or (each.host,)),
    )


def _row(each: Repeats, by_rank: bool) -> Change:
    unit = "kernels" if each.signal == KERNELS else "ns"
    return Change(path_of(each.host, each.kernel), each.kernel, each.signal, unit, rank=each.rank if by_rank else None)


def _unit(*sides: Repeats) -> str | None:
    """The innermost host region that all entered often enough, or else what they repeated most."""
    counts = {path: min(len(side.per.get(path, ())) for side in sides) for path in sides[-1].per}
    enough = (path for path, count in counts.items() if count >= FEWEST_REPEATS)
    return next(enough, max(filter(counts.get, counts), key=counts.__getitem__, default=None))


def _estimate(each: Repeats, unit: str | None) -> Estimate:
    return Estimate(each.total, 1) if unit is None else noise.of_repeats(each.per[unit])


def _launches(each: Repeats, unit: str | None) -> float:
    """In one repeat."""
    return each.records / (1 if unit is None else len(each.per[unit]))


def _drift(old: Repeats, unit: str | None) -> Drift:
    if old.signal == KERNELS:
        return Drift()
    if old.signal in (HOST_TIME, IDLE_TIME) or old.communicates:
        return Drift(drift.HOST, drift.ENTRY_NS)
    # A timeline doesn't say what a kernel waits for.
    share = drift.CLOCK + drift.MEMORY if old.signal == KERNEL_TIME else drift.HOST
    return Drift(share, drift.LAUNCH_NS * _launches(old, unit))


def _both(old: Repeats, new: Repeats, by_rank: bool) -> Trial:
    unit, row = _unit(old, new), _row(new, by_rank)
    found = []
    if (old.host, old.kernel) != (new.host, new.kernel):
        found.append(Detail("name", path_of(old.host, old.kernel), row.region))
    if new.kernel or new.signal == HOST_TIME:
        counts = [
            each.records if unit in (LAUNCH, None) or not new.kernel else _launches(each, unit) for each in (old, new)
        ]
        found += [Detail("launches" if new.kernel else "entries", *counts)] * (counts[0] != counts[1])
    row = replace(row, per="(all)" if unit is None else unit or None, details=tuple(found), runs=(old.run, new.run))
    if new.signal in (HOST_TIME, IDLE_TIME) and unit is None:
        return Trial(replace(row, note="no undisturbed entries to compare"))
    return Trial(row, _estimate(old, unit), _estimate(new, unit), _drift(old, unit))


def _alone(each: Repeats, by_rank: bool, *, is_new: bool) -> Trial:
    unit = _unit(each)
    value = _estimate(each, unit).value
    row = replace(_row(each, by_rank), per="(all)" if unit is None else unit or None)
    if is_new:
        return Trial(replace(row, verdict="added", after=value, runs=(None, each.run)))
    return Trial(replace(row, verdict="removed", before=value, runs=(each.run, None)))


def trials(before: Sequence[Repeats], after: Sequence[Repeats], *, by_rank: bool) -> Iterator[Trial]:
    for old, new in _pairs(before, after, by_rank):
        either = new or old
        assert either
        if old and new:
            yield _both(old, new, by_rank)
        elif either.signal != IDLE_TIME:  # a region that happens to hold no gap is neither new nor gone
            yield _alone(either, by_rank, is_new=not old)
