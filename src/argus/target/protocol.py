"""What the agent in the measured process and Argus say to each other.

The agent reports events. At a selected launch it stops, and carries out commands until it is told to proceed.
Every decision, and all analysis, stays outside the measured process.
"""

from __future__ import annotations

from typing import Protocol, TypeVar

import msgspec

from argus.capture.manifest import Coverage
from argus.model.findings import Finding
from argus.model.launches import Allocation, Launch, LaunchKey
from argus.model.request import Observation
from argus.model.sources import Source
from argus.toolchain.cuda import Gpu

SOCKET_VARIABLE = "ARGUS_SOCKET"
# Nsight Compute profiles the launches inside this NVTX range.
COUNTED_RANGE = "argus.counted"
LAUNCHED = "the launch has been made"


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Settings(Message, frozen=True):
    """Launches are selected by `observations`, or are exactly `keys` where an earlier start has selected them.

    `is_late` says that the process may have loaded kernels before the agent came.
    """

    observations: tuple[Observation, ...]
    keys: tuple[LaunchKey, ...] | None = None
    tuning: dict[str, str] = {}
    marked_files: tuple[str, ...] = ()
    is_late: bool = False


class Seen(Message, frozen=True):
    kernel: str


class Tuned(Message, frozen=True):
    problem: str
    choice: str


class Reached(Message, frozen=True):
    """A `warm_up` launch is measured in case no other follows. One that `is_native` is reached in the first start only.

    Where `symbol` is empty it is the key's kernel. An `isolated` launch is a saved one.
    """

    launch: Launch
    build: str
    warm_up: bool
    gpu: Gpu
    triton: str
    symbol: str = ""
    is_native: bool = False
    isolated: bool = False


class Started(Message, frozen=True):
    """The program's first `argus.start()`. What the rank has done so far is void."""

    rank: int


class Remark(Message, frozen=True):
    finding: Finding


class Ended(Message, frozen=True):
    coverage: dict[str, Coverage]
    open_regions: tuple[str, ...]


class Broken(Message, frozen=True):
    """The agent can't work in this process, which `is_isolated` if it only makes saved launches."""

    reason: str
    is_isolated: bool = False


class Describe(Message, frozen=True):
    """With `tags`, the PTX is that of the build which carries them, if the kernel has any."""

    tags: bool = False


class Code(Message, frozen=True):
    """One that `is_closed` comes from an installed library, which the user can't be asked to compile again."""

    cubin: bytes
    ptx: str | None
    sources: tuple[Source, ...]
    makes_pointers: bool
    assembler: tuple[str, ...] = ()
    irs: dict[str, str] = {}
    is_closed: bool = False


class Reserve(Message, frozen=True):
    size_bytes: int


class Reserved(Message, frozen=True):
    address: int


class Probed(msgspec.Struct, frozen=True):
    """A verified variant, which writes at the reserved address: records of `record_words`, or else a trace."""

    image: bytes
    buffer_bytes: int
    record_words: int = 0


class Replay(Message, frozen=True):
    """Replays the clean kernel and the variants in turn, each from the memory that the launch found."""

    variants: tuple[Probed, ...] = ()


class Outcome(msgspec.Struct, frozen=True):
    """`totals` has the column sums of several replays' records, and `records` is the median one's buffer.

    A trace is that of the last timed replay.
    """

    durations_ns: tuple[float, ...] = ()
    digests: tuple[tuple[int, ...], ...] = ()
    totals: tuple[tuple[int, ...], ...] = ()
    records: bytes = b""
    ctas_per_sm: int = 0


class Replayed(Message, frozen=True):
    allocations: tuple[Allocation, ...]
    event_ns: float
    clean: Outcome
    variants: tuple[Outcome, ...]


class Try(Message, frozen=True):
    """Replays a variant only for what it writes, and puts the memory back."""

    variant: Probed


class Tried(Message, frozen=True):
    records: bytes


class RunProbed(Message, frozen=True):
    """Makes the program's own launch with a variant, for a launch that can't be replayed."""

    variant: Probed


class RunCounted(Message, frozen=True):
    """Makes the program's own launch inside `COUNTED_RANGE`, and inside a range with this label."""

    label: str


class Count(Message, frozen=True):
    """Replays the clean kernel or a variant once, inside the ranges of `RunCounted`, and puts the memory back.

    The reply is `Tried`, with what a variant wrote.
    """

    label: str
    variant: Probed | None = None


class Ran(Message, frozen=True):
    allocations: tuple[Allocation, ...] = ()


class Stream(Message, frozen=True):
    """Measures the DRAM bandwidth of the launch's GPU, in memory of its own."""


class Bandwidth(Message, frozen=True):
    bytes_per_s: float
    size_bytes: int


class Save(Message, frozen=True):
    """Writes the launch's memory into a folder, which may then hold `limit_bytes`."""

    folder: str
    limit_bytes: int


class Arguments(msgspec.Struct, frozen=True):
    """The driver's form of a launch: its parameters' bytes, launch `attributes`, and the function's `settings`."""

    parameters: bytes
    offsets: tuple[int, ...]
    attributes: bytes
    settings: dict[int, int]

    @property
    def words(self) -> list[int]:
        return [int.from_bytes(self.parameters[at : at + 8], "little") for at in range(0, len(self.parameters) - 7, 8)]


class Stretch(msgspec.Struct, frozen=True):
    """Memory of a launch. A `variable` lies wherever its module is loaded. Of a blank one only the address matters."""

    address: int
    size_bytes: int
    variable: str = ""
    is_blank: bool = False
    digest: int = 0

    @property
    def range(self) -> tuple[int, int]:
        return self.address, self.size_bytes


class Saved(Message, frozen=True):
    arguments: Arguments
    memory: tuple[Stretch, ...]


class Refused(Message, frozen=True):
    """A command failed. The launch's memory is as it was."""

    reason: str


class Proceed(Message, frozen=True):
    pass


Event = Seen | Tuned | Reached | Started | Remark | Ended | Broken
Command = Describe | Reserve | Replay | Try | RunProbed | RunCounted | Count | Stream | Save
Reply = Code | Reserved | Replayed | Tried | Ran | Bandwidth | Saved | Refused
AnyMessage = Settings | Event | Command | Reply | Proceed
ReplyT = TypeVar("ReplyT", bound=Reply)


class Site(Protocol):
    """A launch at which the program has stopped."""

    def execute(self, command: Command) -> Reply: ...


class Link(Protocol):
    """The agent's way to Argus. `site` is given with `Reached`, and may be used until `send` returns."""

    def send(self, event: Event, site: Site | None = None) -> None: ...
