"""What the user asks for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from argus.model import regions
from argus.model.errors import InputError
from argus.model.runs import Build
from argus.model.scopes import UNKNOWN_ROLE, Scope, role_in
from argus.model.sources import Mark

DEFAULT_MAX_OVERHEAD = 0.02
DEFAULT_MAX_BUFFER_BYTES = 64 << 20
_BUFFER_RANGE_BYTES = range(1 << 18, (1 << 30) + 1)


@dataclass(frozen=True)
class Observation:
    """Empty `regions` or `kernels` mean all of them; empty `signals` mean the defaults that can have the scope.

    A report is whole without the evidence for one that `is_optional`.
    """

    regions: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    scope: Scope = ()
    is_optional: bool = field(default=False, compare=False)

    def wants_kernel(self, name: str) -> bool:
        return not self.kernels or any(fnmatchcase(name, pattern) for pattern in self.kernels)

    def wants_region(self, path: str) -> bool:
        return not self.regions or any(regions.matches(path, pattern) for pattern in self.regions)

    def absent_role(self, builds: Iterable[Build]) -> str | None:
        """What to say if it selects a role that none of its kernels has, or may have."""
        dimension = role_in(self.scope)
        kernels = dict.fromkeys((build.kernel, build.roles) for build in builds if self.wants_kernel(build.kernel))
        roles = {role for _, each in kernels for role in each}
        if not dimension or not roles or UNKNOWN_ROLE in roles or any(map(dimension.holds_role, roles)):
            return None
        listed = " ".join(f"The roles of {kernel} are: {', '.join(each)}." for kernel, each in kernels)
        return f'no role matches "{dimension.pattern}". {listed}'


@dataclass(frozen=True)
class Bounds:
    """Collection begins at once, or `waits` for `argus.start()`. When it ends here, the program is ended too.

    It lasts `duration_s` from the first launch, or for `count` launches, or for that many ends of a host `region`.
    A program that `is_left_running` isn't ended then, and so has no launch copied: experiments need the GPU alone.
    """

    waits: bool = False
    duration_s: float | None = None
    count: int | None = None
    region: str | None = None
    is_left_running: bool = False

    @property
    def is_limited(self) -> bool:
        return self.duration_s is not None or self.count is not None


@dataclass(frozen=True)
class Request:
    observations: tuple[Observation, ...] = (Observation(),)
    marks: tuple[Mark, ...] = ()
    max_overhead: float = DEFAULT_MAX_OVERHEAD
    once: bool = True
    max_buffer_bytes: int = DEFAULT_MAX_BUFFER_BYTES
    bounds: Bounds = Bounds()
    what_ifs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.max_overhead, int | float) or not self.max_overhead >= 0:
            raise InputError(f"the overhead budget must be a fraction such as 0.02, and is {self.max_overhead!r}.")
        if not isinstance(self.max_buffer_bytes, int) or self.max_buffer_bytes not in _BUFFER_RANGE_BYTES:
            raise InputError(f"a trace's buffer can have 256 KiB to 1 GiB, and not {self.max_buffer_bytes!r} bytes.")

    def wants_kernel(self, name: str) -> bool:
        return any(observation.wants_kernel(name) for observation in self.observations)
