"""What a collector is, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from argus.binary.kernel import Kernel
from argus.capture import ledger
from argus.capture.store import Capture
from argus.model.conflicts import CollectorSpec, Demand, Effect, Task, Traits
from argus.model.errors import ArgusError
from argus.model.findings import Finding, Severity
from argus.model.launches import Shape
from argus.model.regions import Owner
from argus.model.runs import StoredRun
from argus.probes.windows import Windows
from argus.target import protocol as p

Progress = Callable[[str], None]
UNPROFILED_PROCESS = "a process whose launches no profiler intercepts"
ON_THE_ORIGINAL = Traits(
    spoilt_by=dict.fromkeys((Effect.PATCHES_CODE, Effect.CHANGES_SCHEDULE), "the untouched binary")
)


@dataclass(frozen=True)
class Work:
    """One subject, ready to measure. `wanted` has the signal groups asked of each region.

    `no_replay` says why its launches can't be run twice, and `communicates` whether they may wait for another GPU.
    """

    subject: str
    kernel: Kernel
    owners: Sequence[Owner]
    windows: Windows
    shape: Shape
    wanted: dict[str, set[str]]
    no_replay: str | None = None
    communicates: bool = False

    @property
    def groups(self) -> set[str]:
        return set().union(*self.wanted.values())


class Unavailable(ArgusError):
    """A collector can't give its evidence for a kernel or a launch. The job goes on without it."""


def ask(site: p.Site, command: p.Command, expected: type[p.ReplyT]) -> p.ReplyT:
    reply = site.execute(command)
    if isinstance(reply, p.Refused):
        raise Unavailable(reply.reason)
    assert isinstance(reply, expected)
    return reply


class Collector:
    """One instance serves one start of the program. `demand` is all that the planner sees of it."""

    spec: ClassVar[CollectorSpec]
    starts_the_program: ClassVar[bool] = False

    def __init__(self, capture: Capture, start: int, progress: Progress) -> None:
        self.capture, self.start, self.progress = capture, start, progress

    @classmethod
    def check(cls) -> None:
        """Raises if this machine lacks what the collector needs."""

    @classmethod
    def demand(cls, work: Work) -> Demand:
        """Raises `Unavailable` for a kernel that it can't measure."""
        raise NotImplementedError

    def command(self, command: Sequence[str], scratch: Path) -> list[str]:
        return list(command)

    def visit(self, work: Work, reached: p.Reached, site: p.Site) -> None:
        """Measures one launch, at which the program has stopped."""

    def finish(self) -> None:
        """Stores what could only be read once the program had ended."""

    def add_run(
        self, work: Work, tasks: Sequence[Task], reached: p.Reached, tools: dict[str, str], **details: Any
    ) -> str:
        versions = {"triton": reached.triton, "driver": reached.gpu.driver, **tools}
        names = tuple(task.name for task in tasks)
        run = StoredRun(
            "",
            self.spec.name,
            work.subject,
            names,
            self.start,
            reached.gpu.name,
            versions,
            sms=reached.gpu.sms,
            **details,
        )
        return ledger.add_run(self.capture, run)

    def note(self, work: Work, kind: str, severity: Severity, message: str) -> None:
        self.capture.note(Finding(kind, severity, f"{work.kernel.name}: {message}", work.kernel.name))
