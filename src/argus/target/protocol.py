"""What Argus says to the agent in the measured process and to its own worker, and what they answer.

The agent reports events. At a selected launch it stops, and takes commands until it is told to proceed. None of those
waits for the GPU, or writes the program's memory. Experiments are the worker's. Every decision stays with Argus.
"""

from __future__ import annotations

import struct
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from argus.capture.manifest import Coverage
from argus.model.findings import Finding
from argus.model.launches import Allocation, Launch, Shape
from argus.model.request import Observation
from argus.model.sources import Source
from argus.toolchain.cuda import Gpu

SOCKET_VARIABLE = "ARGUS_SOCKET"
# Nsight Compute profiles the launches inside this NVTX range.
COUNTED_RANGE = "argus.counted"
# Variants write here in every process, whatever memory is mapped there. So they can be built before there is a buffer.
# It is far from where Linux and the driver put things, and starts a stretch of 4 GiB, as a 32-bit cursor needs.
BUFFER_ADDRESS = 0x2000_0000_0000
# Where a copy has the scratch memory that Triton's launcher allocates.
SCRATCH_ADDRESS = BUFFER_ADDRESS + (4 << 30)
# None of a launch's pointers leads here, but two integers such as (384, 8192) read as one that does.
BUFFER_ADDRESSES = range(BUFFER_ADDRESS, SCRATCH_ADDRESS)
# In each, the clean kernel and every variant that it is compared with run once.
MOST_ROUNDS = 21

Range = tuple[int, int]


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Settings(Message, frozen=True):
    """Launches are selected by those `observations` that look `inside_kernels`, if this execution `picks` any.

    `is_late` says that the process may have loaded kernels before the agent came. With `only_own`, the unmarked kernels
    of packages and of torch.compile are left to the samples of the program's steps.
    """

    observations: tuple[Observation, ...]
    inside_kernels: tuple[Observation, ...]
    picks: bool = True
    tuning: dict[str, str] = {}
    marked_files: tuple[str, ...] = ()
    is_late: bool = False
    only_own: bool = False


class Seen(Message, frozen=True):
    kernel: str


class Tuned(Message, frozen=True):
    problem: str
    choice: str


class Reached(Message, frozen=True):
    """A `warm_up` launch is measured in case no other follows.

    Where `symbol` is empty it is the key's kernel. An `isolated` launch is a copy. `context` has the numbers of the
    process and of its CUDA context.
    """

    launch: Launch
    build: str
    warm_up: bool
    gpu: Gpu
    triton: str
    symbol: str = ""
    isolated: bool = False
    context: tuple[int, int] = (0, 0)


class Started(Message, frozen=True):
    """The program's first `argus.start()`. What the rank has done so far is void."""

    rank: int


class Remark(Message, frozen=True):
    finding: Finding


class Ended(Message, frozen=True):
    coverage: dict[str, Coverage]
    open_regions: tuple[str, ...]


class Broken(Message, frozen=True):
    """The agent can't work in this process."""

    reason: str


class Describe(Message, frozen=True):
    """With `tags`, the PTX is that of the build which carries them, if the kernel has any."""

    tags: bool = False


class Code(Message, frozen=True):
    """One that `is_closed` comes from an installed library, which the user can't be asked to compile again."""

    cubin: bytes
    ptx: str | None
    sources: tuple[Source, ...]
    assembler: tuple[str, ...] = ()
    irs: dict[str, str] = {}
    is_closed: bool = False


class AskWritten(Message, frozen=True):
    pass


class Written(Message, frozen=True):
    """The Python call that makes a Triton launch, and the program's `sys.path`. The rest is as `pickling` has it."""

    pickled: bytes
    import_path: list[str]
    environment: str


class Probed(msgspec.Struct, frozen=True):
    """A verified variant, which writes at `BUFFER_ADDRESS`: records of `record_words`, or else a trace.

    A what-if may be launched with a smaller `grid`, or ask for a `carveout_percent` of shared memory.
    """

    image: bytes
    buffer_bytes: int
    record_words: int = 0
    grid: tuple[int, int, int] | None = None
    carveout_percent: int | None = None


class Arguments(msgspec.Struct, frozen=True):
    """The driver's form of a launch: its parameters' bytes, launch `attributes`, and the function's `settings`."""

    parameters: bytes
    offsets: tuple[int, ...]
    attributes: bytes
    settings: dict[int, int]

    @property
    def words(self) -> list[int]:
        return [int.from_bytes(self.parameters[at : at + 8], "little") for at in range(0, len(self.parameters) - 7, 8)]

    def redirected(self, old: int, new: int) -> Arguments:
        """With the address `new` in each parameter that is the address `old`."""
        values = (self.parameters[start:stop] for start, stop in pairwise((0, *self.offsets, None)))
        parameters = b"".join(struct.pack("<Q", new) if each == struct.pack("<Q", old) else each for each in values)
        return msgspec.structs.replace(self, parameters=parameters)


class Stretch(msgspec.Struct, frozen=True):
    """Memory of a launch. A `variable` lies wherever its module is loaded. Of a blank one only the address matters."""

    address: int
    size_bytes: int
    variable: str = ""
    is_blank: bool = False
    digest: int = 0

    @property
    def range(self) -> Range:
        return self.address, self.size_bytes

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.size_bytes


class Survey(Message, frozen=True):
    """Asks for the memory that the launch's arguments reach, and any that these `words` point into."""

    words: tuple[int, ...] = ()


class Surveyed(Message, frozen=True):
    """A GPU that `is_exclusive` admits no second process. In one that `is_guarded`, Argus sees the program's frees."""

    arguments: Arguments
    memory: tuple[Stretch, ...]
    free_bytes: int
    is_exclusive: bool = False
    is_guarded: bool = True


class AskIdle(Message, frozen=True):
    """Refused, for now, unless all that the program has queued in the launch's context is done."""


class Staging(msgspec.Struct, frozen=True):
    """Part of a file that Argus has in memory, for the GPU to write to. Its header gets the `ticket` at the end."""

    path: str
    offset: int
    size_bytes: int
    ticket: int


class Copy(Message, frozen=True):
    """Queues copies of the ranges before the launch and after it. One made `aside` is of them as they are now."""

    ranges: tuple[Range, ...]
    staging: Staging
    aside: bool = False


class RunProbed(Message, frozen=True):
    """Has a variant run in place of the launch, and queues a copy of what it writes."""

    variant: Probed
    staging: Staging


class Queued(Message, frozen=True):
    ctas_per_sm: int = 0
    clean_ctas_per_sm: int = 0


class Proceed(Message, frozen=True):
    """With `again`, the launch doesn't count among the few that are picked."""

    again: bool = False


class Begin(Message, frozen=True):
    """The worker's first command. It reserves the addresses, and holds the `lock` file while it has GPU memory."""

    gpu: Gpu
    device: int
    ranges: tuple[Range, ...]
    lock: str = ""


class Stored(msgspec.Struct, frozen=True):
    """Where a stretch's bytes are: as the launch found them, and if it is known, as the program's launch left them."""

    path: str
    before: int
    after: int | None = None


class Open(Message, frozen=True):
    """Makes a copy the worker's launch. `stored` is of the stretches that aren't blank.

    `limit_s` is for the kernel's first run. Later ones have a limit that goes by that one's duration.
    """

    symbol: str
    cubin: bytes
    shape: Shape
    arguments: Arguments
    memory: tuple[Stretch, ...]
    stored: tuple[Stored, ...]
    limit_s: float


class Check(Message, frozen=True):
    """Runs the unmodified kernel, and compares what it gives with what the program's launch gave."""

    may_vary: bool


class Checked(Message, frozen=True):
    """Without a `problem`, the copy is trusted."""

    problem: str = ""


class Overwrite(Message, frozen=True):
    """Has those of these ranges that the kernel writes overwritten before each later comparison of outputs."""

    ranges: tuple[Range, ...]


class Replay(Message, frozen=True):
    """Replays the clean kernel and the variants in turn, each from the memory that the launch found."""

    variants: tuple[Probed, ...] = ()
    most_rounds: int = MOST_ROUNDS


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
    """If the clean kernel `changes_nothing`, equal outputs say nothing of a variant."""

    allocations: tuple[Allocation, ...]
    event_ns: float
    clean: Outcome
    variants: tuple[Outcome, ...]
    changes_nothing: bool = False


class Clock(Message, frozen=True):
    """Replays as `Replay` does, for the cycles that the SMs count meanwhile."""

    variants: tuple[Probed, ...]
    most_rounds: int = MOST_ROUNDS


class Elapsed(NamedTuple):
    """On the mean SM, from a kernel before a launch to one after it."""

    cycles: float
    duration_ns: float


class Clocked(Message, frozen=True):
    """Each has an entry for each round, and `empty` no launch. The timer goes by steps of at most `step_ns`."""

    step_ns: int
    empty: tuple[Elapsed, ...]
    clean: tuple[Elapsed, ...]
    variants: tuple[tuple[Elapsed, ...], ...]


class Try(Message, frozen=True):
    """Replays a variant only for what it writes."""

    variant: Probed


class Count(Message, frozen=True):
    """Replays the clean kernel or a variant once, inside `COUNTED_RANGE` and a range with this label."""

    label: str
    variant: Probed | None = None


class Tried(Message, frozen=True):
    records: bytes
    allocations: tuple[Allocation, ...] = ()


class SamplePcs(Message, frozen=True):
    """Replays the clean kernel until it has given enough samples, or as the facts of an `earlier` launch say.

    Samples that are taken alike add up in proportion to their launches' times.
    """

    cupti: str
    earlier: dict[str, int] = {}


class CountInstructions(Message, frozen=True):
    """Nothing is timed in a worker once it has loaded the library `cupti`."""

    cupti: str
    signals: tuple[str, ...]


class AtInstruction(NamedTuple):
    signal: str
    function: str
    offset: int
    value: int


class Counted(Message, frozen=True):
    """An instruction may have several `counts` of one signal, which add up."""

    counts: list[AtInstruction]
    facts: dict[str, int]
    allocations: tuple[Allocation, ...]


class Stream(Message, frozen=True):
    """Measures the DRAM bandwidth of the launch's GPU, in memory of its own."""


class Bandwidth(Message, frozen=True):
    bytes_per_s: float
    size_bytes: int


class Digest(Message, frozen=True):
    pass


class Digested(Message, frozen=True):
    """Of the stretches that aren't blank, as the launch found them."""

    digests: tuple[int, ...]


class Done(Message, frozen=True):
    pass


class Refused(Message, frozen=True):
    """A command failed. If only `for_now`, it may do at another launch or in another worker. A fault ends a worker.

    A fault that `is_hang` is a time limit's.
    """

    reason: str
    for_now: bool = False
    is_fault: bool = False
    is_hang: bool = False


Event = Seen | Tuned | Reached | Started | Remark | Ended | Broken
Watching = Describe | AskWritten | Survey | AskIdle | Copy | RunProbed
Replaying = Check | Overwrite | Replay | Clock | Try | Count | SamplePcs | CountInstructions
Experiment = Begin | Open | Replaying | Stream | Digest
Command = Watching | Experiment
Watched = Code | Written | Surveyed | Queued
Reply = Watched | Checked | Replayed | Clocked | Tried | Counted | Bandwidth | Digested | Done | Refused
AnyMessage = Settings | Event | Command | Reply | Proceed
ReplyT = TypeVar("ReplyT", bound=Reply)


class LaunchHandle(Protocol):
    """A launch at which the program has stopped, or a copy of one."""

    def execute(self, command: Command) -> Reply: ...


class Link(Protocol):
    """The agent's way to Argus. `handle` is given with `Reached`, and may be used until `send` returns."""

    def send(self, event: Event, handle: LaunchHandle | None = None) -> bool:
        """`Proceed.again`."""
