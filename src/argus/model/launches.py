"""Kernel launches, and the identity by which they are matched across runs."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from argus.model.scopes import TAG, Scope

WARP_THREADS = 32


@dataclass(frozen=True)
class Shape:
    """The geometry of a launch. `grid` counts CTAs, also where they form clusters."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0

    @property
    def ctas(self) -> int:
        return prod(self.grid)

    @property
    def warps_per_cta(self) -> int:
        return -(-prod(self.block) // WARP_THREADS)

    @property
    def warps(self) -> int:
        return self.ctas * self.warps_per_cta

    def ctas_for_one_of(self, sms: int) -> int:
        """The most that an SM gets if they spread evenly."""
        return -(-self.ctas // (sms or 1))


def wave_ctas(ctas: int, sms: int, resident: int) -> int:
    """A wave fills every SM. Where all CTAs fit at once, it is one CTA on each."""
    return sms * resident if ctas > sms * resident else sms


def unused_by_waves(ctas: int, wave: int) -> float:
    """The share of the SMs' time that the last wave leaves empty."""
    return 1 - ctas / (ctas + -ctas % wave)


@dataclass(frozen=True)
class LaunchKey:
    """The same launch in every execution of the program. Wall clock and SM are no part of it."""

    rank: int
    device: int
    host: str
    kernel: str
    grid: tuple[int, int, int]
    scalars: str
    ordinal: int


@dataclass(frozen=True)
class Launch:
    """`index` counts the launches of the kernel in its process, without the autotuner's. `tags` are the host's.

    `host` has the regions around it where they are more than its key's: Nsight Compute keeps NVTX's to itself.
    """

    key: LaunchKey
    index: int
    stream: int
    shape: Shape
    code_hash: str
    tags: tuple[tuple[str, int], ...] = ()
    host: str = ""

    @property
    def path(self) -> str:
        return self.host or self.key.host

    @property
    def coordinates(self) -> dict[str, int]:
        own = {"rank": self.key.rank, "device": self.key.device, "stream": self.stream, "launch": self.index}
        return own | {f"{TAG}.{name}": value for name, value in self.tags}

    def within(self, scope: Scope) -> bool:
        return all(d.holds(self.coordinates[d.name]) for d in scope if d.name in self.coordinates)


@dataclass(frozen=True)
class Allocation:
    """Digests of memory that a launch's arguments reach, before and after the launch."""

    size_bytes: int
    before: int
    after: int
