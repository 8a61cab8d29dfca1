"""Totals that another profiler summed itself. They have no times, and so are no timeline."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    """One imported file. Where it `is_instrumented`, its profiler compiled the kernels again, with probes."""

    id: str
    collector: str
    source: str
    signals: tuple[str, ...]
    is_instrumented: bool = False
    gpu: str | None = None


@dataclass(frozen=True)
class Place:
    """`host` is the path above the kernel, and `inner` the one within it. What the file doesn't say is None."""

    host: str
    kernel: str
    inner: str = ""
    device: int | None = None
    sm: int | None = None
    cta: int | None = None
    warp: int | None = None

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.host, self.kernel, self.inner)))
