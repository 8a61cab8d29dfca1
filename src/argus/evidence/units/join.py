"""The units' use, which the run that sampled the program's step holds as facts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from argus.evidence.counts import KERNEL, Row
from argus.evidence.joining import Answer, Join, Query
from argus.evidence.ranges import Range
from argus.evidence.units import BUSY, UNITS
from argus.model.runs import LaunchResult, StoredRun

_LOW, _HIGH = ":low", ":high"


def facts_of(busy: dict[str, Range]) -> dict[str, float]:
    bounded = ((unit, zip(("", _LOW, _HIGH), (x.value, x.low, x.high), strict=True)) for unit, x in busy.items())
    return {f"{BUSY}{unit}{end}": round(value, 4) for unit, values in bounded for end, value in values}


def _busy(result: LaunchResult) -> dict[str, Range]:
    facts, names = result.facts, (name for name in result.facts if name.startswith(BUSY) and ":" not in name)
    return {name: Range(facts[name], facts.get(name + _LOW, 0), facts.get(name + _HIGH, 1)) for name in names}


class UnitsJoin(Join):
    @property
    def busy(self) -> dict[str, Range]:
        """By unit. It is empty unless the program's own launches were sampled."""
        results = (result for run in self.joined.stored if UNITS in run.tasks for result in run.results)
        return {name.removeprefix(BUSY): share for result in results for name, share in _busy(result).items()}

    def answers(self, run: StoredRun, results: Sequence[LaunchResult], query: Query) -> Iterator[Answer]:
        if UNITS in run.tasks and UNITS in query.groups:
            busy = (each for result in results for each in _busy(result).items())
            yield Answer((UNITS,), {}, [Row(KERNEL, name, x.value, x.low, x.high, "sampled") for name, x in busy])
