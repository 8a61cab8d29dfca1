"""Whether a proposal beats the choices in use by more than noise. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from argus.analysis.diff.noise import critical, of_repeats
from argus.optimize.overlap.messages import Timed
from argus.optimize.results import Choices

# The first rounds choose, and the others judge: the luckiest of several would else seem better than it is.
CHOOSING_ROUNDS, ROUNDS = 6, 16
_RISK = 0.01
# Two processes differ by about this much, which no contest in one of them shows.
_LEAST_NOISE = 0.01


@dataclass(frozen=True)
class Entrant:
    """`step_ns` is its median in the judging rounds."""

    choices: Choices
    predicted_ns: float
    step_ns: float
    fault: str | None


@dataclass(frozen=True)
class Verdict:
    """`gain` is the throughput of the `best` proposal over that of the `current` choices, less one."""

    current: Entrant
    proposals: tuple[Entrant, ...]
    best: Entrant | None = None
    gain: float = 0.0
    noise: float = 0.0

    @property
    def winner(self) -> Entrant | None:
        return self.best if self.gain > self.noise else None


def slowest(ranks: Sequence[Sequence[Timed]]) -> list[Timed]:
    """A step lasts until every rank has done it, and is right only if it is on all."""
    return [
        Timed(
            np.max([each.step_ns for each in timed], axis=0).tolist(),
            max(each.host_ns for each in timed),
            next(filter(None, (each.fault for each in timed)), None),
        )
        for timed in zip(*ranks, strict=True)
    ]


def judge(entrants: Sequence[Choices], predicted_ns: Sequence[float], timed: Sequence[Timed]) -> Verdict:
    """The first two are builds of the current choices. How far they differ is noise too."""
    first, again, *_ = judged = [np.array(each.step_ns[CHOOSING_ROUNDS:]) for each in timed]
    faults = [each.fault for each in timed]
    if faults[1] and not faults[0]:
        faults[0] = f"two steps with the same choices give other results, so give it rtol and atol: {faults[1]}"
    current, _, *others = map(Entrant, entrants, predicted_ns, (float(median(each)) for each in judged), faults)
    if current.fault or not (sound := [number for number in range(2, len(timed)) if not faults[number]]):
        return Verdict(current, tuple(others))
    best = min(sound, key=lambda number: median(timed[number].step_ns[:CHOOSING_ROUNDS]))
    ratio, control = of_repeats((first + again) / 2 / judged[best]), of_repeats(first / again)
    noise = critical(_RISK, ratio.degrees) * ratio.variance**0.5 + abs(control.value - 1)
    return Verdict(current, tuple(others), others[best - 2], ratio.value - 1, max(noise, _LEAST_NOISE))
