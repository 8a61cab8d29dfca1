"""Where the time of a program's steady step goes."""

from __future__ import annotations

from dataclasses import dataclass

from argus.model.regions import UNMARKED, is_within


@dataclass(frozen=True)
class Spent:
    """In a host region: a kernel's time, a collective's exposed time, or the GPU's idle time for a `cause`."""

    host: str
    kernel: str | None
    signal: str
    time_ns: float
    launches: float = 0
    cause: str | None = None


@dataclass(frozen=True)
class StepKind:
    """So many of the steady `steps` spend their time in the same kernels, and most in this `kernel`."""

    steps: int
    duration_ns: float
    kernel_ns: float
    kernel: str


@dataclass(frozen=True)
class Step:
    """The mean of one timeline's `steady` steps, of `found` with the warm-up. `region` is theirs, if they are marked.

    Where no step repeats both counts are 0, and it is all the time from the GPU's first work to its last.
    `parts_ns` add up to it. In `spent`, kernels that run side by side each have their whole time.
    `kinds` is empty if all steps are of one. `recording_ns` estimates the idle time that is there only under Argus.
    """

    run: str
    rank: int
    region: str | None
    found: int
    steady: int
    parts_ns: dict[str, float]
    spent: tuple[Spent, ...]
    kinds: tuple[StepKind, ...] = ()
    recording_ns: float = 0

    @property
    def duration_ns(self) -> float:
        return sum(self.parts_ns.values())

    def within(self, signal: str, region: str | None = None) -> float:
        """That time in a host region and those inside it, or in all."""
        own = (each for each in self.spent if each.signal == signal)
        return sum(each.time_ns for each in own if region is None or is_within(each.host or UNMARKED, region))
