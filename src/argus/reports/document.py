"""The tables of a whole report, in order, for the terminal and for notebooks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from argus.analysis.join import Joined, Section
from argus.evidence.timeline.join import System
from argus.model.regions import AMBIGUOUS, UNMARKED
from argus.model.units import counted
from argus.reports import operator_tables, summaries, system_tables, tree
from argus.reports.table import Table
from argus.reports.tables import tables

_MOST_SECTIONS = 6
_MOST_NAMES = 8
# A program about one kernel still fills and checks its tensors with a few others.
_FEW_KERNELS = 10


def _is_about_one_kernel(system: System, sections: Sequence[Section]) -> bool:
    kernels = {m.kernel for m in system.overview if m.kernel}
    measured = {section.instance.kernel for section in sections}
    return not system.is_named and len(system.runs) == len(measured) == 1 and len(kernels) <= _FEW_KERNELS


def _hosts(system: System) -> set[str]:
    return {m.region.rpartition("/")[0] if m.kernel else m.region for m in system.overview} - {"", UNMARKED, AMBIGUOUS}


def _heaviest(system: System, sections: Sequence[Section]) -> list[Section]:
    """Of many instances: the one of each kernel whose place in the tree took the most time."""
    if len(sections) <= _MOST_SECTIONS:
        return list(sections)
    time_ns: Counter[str] = Counter()
    for m in (m for m in system.overview if m.signal == "gpu.kernel_time"):
        time_ns[m.region] += int(m.value)
    first: dict[str, Section] = {}
    for section in sorted(sections, key=lambda section: -time_ns[section.instance.path("")]):
        first.setdefault(section.instance.kernel, section)
    return list(first.values())


def _left_out(sections: Sequence[Section]) -> Table:
    kernels = Counter(section.instance.kernel for section in sections)
    listed = ", ".join(f"{number} of {kernel}" for kernel, number in kernels.most_common(_MOST_NAMES))
    note = (
        f"Each kernel is shown where it took the most time. Measured under other host regions, grids or ranks: {listed}"
        f"{', ...' * (len(kernels) > _MOST_NAMES)}. --region and --scope select them, and --format csv has them all."
    )
    return Table(f"{counted(len(sections), 'more table')} left out", [], [], [note])


def document(joined: Joined) -> Iterator[Table]:
    system, sections = joined.system, joined.sections
    shown = _heaviest(system, sections) if system else sections
    if system and system.overview:
        if not _is_about_one_kernel(system, sections):
            yield from tree.tables(system, sections)
            yield from system_tables.tables(system)
        elif len(_hosts(system)) > 1:
            yield from tree.tables(system, sections, is_brief=True)
        else:
            yield system_tables.summary(system, sections[0].instance.kernel)
    if not (system and _is_about_one_kernel(system, sections)):
        yield from operator_tables.tree(joined)
    yield from operator_tables.limits(joined)
    yield from map(summaries.table, joined.summaries)
    for section in shown:
        yield from tables(section)
    if len(shown) < len(sections):
        yield _left_out([section for section in sections if not any(section is each for each in shown)])
