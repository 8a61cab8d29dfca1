"""The timeline of one process: its host regions, its calls into CUDA, and the work that those gave the GPU."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

CallKind = Literal["launch", "graph", "copy", "memset", "sync", "memory", "compile", "collective", "other"]
ActivityKind = Literal["kernel", "copy", "memset"]


@dataclass(frozen=True)
class Timeline:
    """Timelines with the same `clock`, unless it is empty, have one time axis.

    During `pauses` Argus held the program up to replay launches. Its own work is in no table. `dropped` records
    were lost by the recorder. `bounded` says that collection began late or ended early. `source` is an imported file.
    """

    id: str
    collector: str
    rank: int = 0
    pid: int = 0
    start: int | None = None
    gpu: str | None = None
    tools: dict[str, str] = field(default_factory=dict)
    clock: str = ""
    pauses: tuple[tuple[int, int], ...] = ()
    dropped: int = 0
    bounded: bool = False
    source: str = ""
