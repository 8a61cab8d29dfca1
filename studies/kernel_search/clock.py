"""A search's wall-clock time after the autotune list, as a sum of measured parts. No stopwatch runs around a replay.

Each compilation has its own time, from the table. An evaluation and a profile have the median time that the product
took in `check`, for that family of kernels. The best start is evaluated again for its profile.
The time that a search takes to choose a candidate is left out.
"""

from statistics import fmean, median

from .check import Checked
from .configurations import BY_NAME, family
from .table import WHAT_IFS, Replayed


def seconds(replayed: dict[str, Replayed], checked: list[Checked], arm: str, evaluations: int | None) -> float | None:
    """The mean over configurations and seeds. None if a part wasn't measured."""
    found = []
    for name, each in replayed.items():
        own = each.arms[arm]
        alike = [one for one in checked if family(BY_NAME[one.configuration]) is family(BY_NAME[name])]
        evaluating_s = [one.evaluating_s for one in alike if one.evaluating_s is not None]
        results = (one.with_what_ifs if arm == WHAT_IFS else one.result for one in alike)
        profiling_s = [result.profiling_s for result in results if result and result.evidence]
        if evaluations is None or not (own.compiling_s and evaluating_s and profiling_s):
            return None
        found.append(
            own.compiling_s[evaluations]
            + (evaluations + own.profiled[0]) * median(evaluating_s)
            + own.profiled[evaluations] * median(profiling_s)
        )
    return fmean(found)
