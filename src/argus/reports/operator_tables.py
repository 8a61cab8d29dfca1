"""A step as a tree of phases, modules, operators and kernels, and the verdict on each heavy kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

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
_FIGURES = ["kernels", "kernel time", "idle before"]

# Each level has a name, and an operator its lines too.
Path = tuple[tuple[str, str], ...]
Amounts = defaultdict[str, float]


def _levels(m: Measurement) -> list[str]:
    """The phase, the module if there is one, and the operator."""
    return m.region.removesuffix(m.kernel or "").rstrip("/").split("/")


def _path(m: Measurement) -> Path:
    """Operators with other shapes or lines are apart."""
    phase, *inner = _levels(m)
    place = Site(line=str(m.context.get("line", "")), library_line=str(m.context.get("library_line", ""))).place
    operator = [(f"{name} {m.context.get('operands', '')}".strip(), place) for name in inner[-1:]]
    kernel = [(short(m.kernel, _NAME_COLUMNS), m.kernel)] if m.kernel else []
    return (*((name, "") for name in (phase, *inner[:-1])), *operator, *kernel)


def _weight(amounts: Amounts) -> float:
    return amounts[KERNEL_TIME] + amounts[IDLE_TIME]


def _totals(joined: Joined, paths_of: Callable[[Measurement], Iterable[Path]]) -> dict[Path, Amounts]:
    """In the mean over the ranks, from the heaviest."""
    found = defaultdict[Path, Amounts](lambda: defaultdict(float))
    ranks = len({m.run for m in joined.operators})
    for m in joined.operators:
        for path in paths_of(m):
            found[path][m.signal] += m.value / ranks
    return dict(sorted(found.items(), key=lambda item: -_weight(item[1])))


def _figures(amounts: Amounts) -> list[str]:
    times = (duration(amounts[signal]) * bool(amounts[signal]) for signal in (KERNEL_TIME, IDLE_TIME))
    return [quantity(amounts[KERNELS], "", 3) * bool(amounts[KERNELS]), *times]


def _basis(joined: Joined) -> str:
    return "in a step" if any(step.steady for step in joined.steps) else "in all"


def heaviest(joined: Joined) -> Table:
    """For the screen: each phase's modules without the model's name, and its work outside them."""

    def module_of(m: Measurement) -> Iterator[Path]:
        phase, *inner = _levels(m)
        yield ((" ".join([phase, *(each.partition(".")[2] or each for each in inner[:-1])]), ""),)

    rows = [[name, *_figures(amounts)] for ((name, _),), amounts in _totals(joined, module_of).items()]
    title = f"The heaviest modules {_basis(joined)}"
    return without_empty_columns(title, ["phase and module", *_FIGURES], rows * (len(rows) > 1))


def tree(joined: Joined) -> Iterator[Table]:
    if not joined.operators:
        return
    totals = _totals(joined, lambda m: (path[:depth] for path in [_path(m)] for depth in range(len(path) + 1)))
    children, kernels = defaultdict[Path, list[Path]](list), {m.kernel for m in joined.operators}
    for path in filter(None, totals):
        children[path[:-1]] += [path] * (_weight(totals[path]) >= _LEAST_SHARE * _weight(totals[()]))

    def below(path: Path) -> Iterator[list[str]]:
        for child in children[path]:
            name, place = child[-1]
            yield ["  " * len(path) + name, *_figures(totals[child]), place * (place not in kernels)]
            yield from below(child)

    header = ["phase, module, operator, kernel", *_FIGURES, "line"]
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
        yield Table("What limits each kernel", ["kernel", *NAMES, "verdict"], lines, [note])
