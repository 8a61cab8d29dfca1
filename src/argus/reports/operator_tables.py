"""A step as a tree of phases, modules, operators and kernels, and the verdict on each heavy kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from argus.analysis.join import Joined
from argus.analysis.steps.operators import IDLE_TIME, KERNEL_TIME, KERNELS
from argus.analysis.verdicts import NAMES, verdicts
from argus.evidence.units import BUSY
from argus.model.runs import Measurement
from argus.model.sites import Site
from argus.model.units import duration, quantity
from argus.reports.table import Table, without_empty_columns
from argus.reports.wording import short

# Of the step's kernel and idle time. Rows with less are left to their parents.
_LEAST_SHARE = 0.005
_NAME_COLUMNS = 60

Path = tuple[str, ...]


def _place(m: Measurement) -> str:
    return Site(line=str(m.context.get("line", "")), library_line=str(m.context.get("library_line", ""))).place


def _path(m: Measurement) -> Path:
    """Operators with other shapes or lines are apart. Their lines come with them, after a tab."""
    *outer, operator = m.region.removesuffix(m.kernel or "").rstrip("/").split("/")
    if not outer:
        return (operator, *filter(None, [m.kernel]))
    return (*outer, f"{operator} {m.context.get('operands', '')}".strip() + f"\t{_place(m)}", *filter(None, [m.kernel]))


def totals(rows: Sequence[Measurement]) -> dict[Path, Counter[str]]:
    """Of each row of the tree with those below it, in the mean over the ranks."""
    found: dict[Path, Counter[str]] = defaultdict(Counter)
    ranks = len({m.run for m in rows})
    for m in rows:
        path = _path(m)
        for depth in range(len(path) + 1):
            found[path[:depth]][m.signal] += m.value / ranks  # type: ignore[assignment]
    return found


def _weight(amounts: Counter[str]) -> float:
    return amounts[KERNEL_TIME] + amounts[IDLE_TIME]


def _figures(amounts: Counter[str]) -> list[str]:
    times = (duration(amounts[signal]) * bool(amounts[signal]) for signal in (KERNEL_TIME, IDLE_TIME))
    return [quantity(amounts[KERNELS], "", 3) * bool(amounts[KERNELS]), *times]


def _basis(joined: Joined) -> str:
    return "in a step" if any(step.steady for step in joined.steps) else "in all"


def heaviest(joined: Joined) -> Table:
    """For the screen: modules, and the phases that have none."""
    rows = {
        m.region.partition("/")[0] + (f"/{m.region.split('/')[1]}" * _has_module(m)): None for m in joined.operators
    }
    amounts = totals(joined.operators)
    ranked = sorted((tuple(each.split("/")) for each in rows), key=lambda path: -_weight(amounts[path]))
    ranked = [
        path for path in ranked if len(path) > 1 or not any(other[0] == path[0] and len(other) > 1 for other in ranked)
    ]
    lines = [
        [" ".join([path[0], *(each.partition(".")[2] or each for each in path[1:])]), *_figures(amounts[path])]
        for path in ranked
    ]
    header = ["phase and module", "kernels", "kernel time", "idle before"]
    return without_empty_columns(f"The heaviest modules {_basis(joined)}", header, lines * (len(lines) > 1))


def _has_module(m: Measurement) -> bool:
    return m.region.count("/") - bool(m.kernel) > 1


def tree(joined: Joined) -> Iterator[Table]:
    if not joined.operators:
        return
    amounts, children = totals(joined.operators), defaultdict[Path, list[Path]](list)
    for path in sorted(filter(None, amounts), key=lambda path: -_weight(amounts[path])):
        children[path[:-1]] += [path] * (_weight(amounts[path]) >= _LEAST_SHARE * _weight(amounts[()]))

    def below(path: Path) -> Iterator[list[str]]:
        for child in children[path]:
            name, _, place = child[-1].partition("\t")
            yield ["  " * len(path) + (name if place else short(name, _NAME_COLUMNS)), *_figures(amounts[child]), place]
            yield from below(child)

    header = ["phase, module, operator, kernel", "kernels", "kernel time", "idle before", "line"]
    note = f"Rows include those below them. Those under {_LEAST_SHARE:.1%} are left out, and --format csv has them."
    yield without_empty_columns(f"Operators {_basis(joined)}", header, list(below(())), [note])


def limits(joined: Joined) -> Iterator[Table]:
    rows = [m for section in joined.sections for m in section.overview if m.signal.startswith(BUSY)]
    shares = {(m.kernel, m.signal.removeprefix(BUSY)): m for m in rows}
    lines = [
        [
            short(kernel, _NAME_COLUMNS),
            *(f"{m.value:.0%}" if (m := shares.get((kernel, unit))) else "" for unit in NAMES),
            f"{each.figure} ({each.busy.low:.0%} to {each.busy.high:.0%}): {each.meaning}",
        ]
        for kernel, each in verdicts(rows).items()
    ]
    if lines:
        note = "Parts of each unit's peak, sampled in the program's own launches. Short kernels have wide bounds."
        yield Table("What limits each kernel", ["kernel", *(unit for unit in NAMES), "verdict"], lines, [note])
