"""What a capture holds about kernels and runs, and the measurements that are joined from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

import msgspec

from argus.model.launches import Allocation, Launch, Shape
from argus.model.regions import Region
from argus.model.scopes import UNKNOWN_ROLE, Context
from argus.model.traces import ProbePoint, Tracing

Attribution = Literal["exact", "sampled", "shared", "derived", "kernel"]
Outputs = Literal["equal", "differs", "non-deterministic", "not checked"]
# The collector of the clean run, which every other run is compared with.
REFERENCE = "reference"
# A fact of a result that sums the program's own launches of a kernel, whatever their shapes: how many those were.
LAUNCHES_SAMPLED = "launches_sampled"
# In a run's `interference`.
SHARED = "another process had the GPU"


@dataclass(frozen=True)
class Build:
    """A compiled kernel. `sources` maps the paths that it was compiled from to their content hashes.

    `warp_roles` has the role of each warp of a CTA, or one that all have. `Capture.build` fills in an empty one.
    `symbol` is the kernel's name in the cubin. Where it is empty, that is `kernel`. `listings` are the stages of its
    compilation whose lines are stored with their owners.
    """

    id: str
    kernel: str
    code_hash: str
    sm: int
    registers: int
    regions: tuple[Region, ...]
    sources: dict[str, str]
    has_ptx: bool
    warp_roles: tuple[str, ...] = ()
    symbol: str = ""
    listings: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        """In the order of their first warps."""
        return tuple(dict.fromkeys(self.warp_roles)) or (UNKNOWN_ROLE,)

    @property
    def has_markers(self) -> bool:
        return any(region.is_marked for region in self.regions)

    def role_of(self, warp: int) -> str:
        if len(self.warp_roles) == 1:
            return self.warp_roles[0]
        return self.warp_roles[warp] if 0 <= warp < len(self.warp_roles) else UNKNOWN_ROLE


@dataclass(frozen=True)
class KernelInstance:
    """What one table reports: launches of one build, with one grid, under one host region, on one device."""

    id: str
    build: str
    kernel: str
    host: str = ""
    shape: Shape | None = None
    launches: tuple[Launch, ...] = ()

    def path(self, region: str) -> str:
        return "/".join(part for part in (self.host, self.kernel, region) if part)


@dataclass(frozen=True)
class RunnerUp:
    """The same windows, timed in the same replays by the kind of probe that the run didn't choose."""

    slowdown: float
    totals: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class LaunchResult:
    """What one run saw of one launch, apart from its table.

    Durations are of interleaved replays, between two events, less `event_ns`: what two events measure by themselves.
    `totals` has the cycles of each window in several replays. `digests` has those of the outputs in several.
    `unchecked` says why the probes ran in place. If the kernel `changes_nothing`, equal digests show nothing.
    """

    launch: int
    durations_ns: tuple[float, ...] = ()
    clean_durations_ns: tuple[float, ...] = ()
    event_ns: float = 0.0
    allocations: tuple[Allocation, ...] = ()
    clean_digests: tuple[tuple[int, ...], ...] = ()
    digests: tuple[tuple[int, ...], ...] = ()
    totals: tuple[tuple[int, ...], ...] = ()
    unchecked: str = ""
    facts: dict[str, float] = field(default_factory=dict)
    tracing: Tracing | None = None
    runner_up: RunnerUp | None = None
    changes_nothing: bool = False

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.durations_ns, self.clean_durations_ns, strict=False)
        return [probed / clean for probed, clean in pairs if clean > 0]

    @property
    def slowdown(self) -> float | None:
        return median(self.ratios) if self.ratios else None


class Variant(msgspec.Struct, frozen=True, rename={"points": "sites"}):
    """The binary that a run executed, where it isn't the kernel's own. One that has `points` writes a trace.

    `probe_cycles` is the measured length of a window with nothing in it. `caveats` say how else it differs.
    """

    probes: Literal["vector", "uniform", "borrowed", "ptx"]
    columns: tuple[str, ...]
    registers: int
    ctas_per_sm: int
    clean_ctas_per_sm: int
    added_instructions: int
    kept_instructions: int = 0
    probe_cycles: float | None = None
    points: tuple[ProbePoint, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def forces_waits(self) -> bool:
        """Whether it waits for asynchronous work as soon as that is issued, and so is meant to be slower."""
        return any(point.part == "outstanding" for point in self.points)

    @property
    def name(self) -> str:
        if self.probes != "ptx":
            return f"{self.probes}-register probes"
        return "another binary: PTX probes" + " and tags" * any(point.part == "tag" for point in self.points)


class StoredRun(msgspec.Struct, frozen=True, rename={"instance": "subject", "results": "visits", "exits": "cut"}):
    """A run that exceeded the overhead budget is `superseded` by the runs that share out its probes.

    An `isolated` one measured a copy of each launch, without the application around it. One that was imported names its
    `source` file, and says what was done to the GPU's `clocks`. One that ran an early-exit variant has the offsets of
    its new `exits`. `units` has the unit of each raw metric that it was asked for.
    """

    id: str
    collector: str
    instance: str
    tasks: tuple[str, ...]
    start: int | None = None
    gpu: str | None = None
    tools: dict[str, str] = msgspec.field(default_factory=dict)
    cache: str | None = None
    variant: Variant | None = None
    superseded: bool = False
    results: tuple[LaunchResult, ...] = ()
    sms: int | None = None
    isolated: bool = False
    source: str = ""
    clocks: str | None = None
    exits: tuple[int, ...] = ()
    units: dict[str, str] = msgspec.field(default_factory=dict)
    interference: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Disturbance:
    """`slowdown` is a ratio to the clean kernel; its bounds are the 95% interval of the median."""

    verdict: str
    slowdown: float | None
    slowdown_low: float | None
    slowdown_high: float | None
    registers: int
    clean_registers: int
    ctas_per_sm: int | None
    clean_ctas_per_sm: int | None
    outputs: Outputs
    outputs_bytes: int
    outputs_note: str


@dataclass(frozen=True)
class WindowAudit:
    """`foreign` instructions in the windows are another region's; `stray` ones of the region lie in other windows."""

    region: str
    instructions: int
    foreign: int
    stray: int


@dataclass(frozen=True)
class Audit:
    """`kept` is the share of the kernel's instructions in the variant.

    Bounds allow a probe `probe_cycles`. If `calibrated`, that was measured in this kernel.
    """

    kept: float
    added_instructions: int
    probe_cycles: int
    windows: tuple[WindowAudit, ...]
    calibrated: bool = False


@dataclass(frozen=True)
class Run:
    """Where a measurement came from. If it wrote `traces`, there is one for each of its launches.

    `interference` says what else acted on the GPU during its execution. It is None where that isn't known.
    """

    id: str
    collector: str
    kernel: str
    code_hash: str
    variant: str
    tasks: tuple[str, ...]
    launches: tuple[int, ...]
    start: int | None
    gpu: str | None
    tools: dict[str, str]
    cache: str | None
    clocks: str | None
    duration_ns: float | None
    superseded: bool
    disturbance: Disturbance | None
    audit: Audit | None = None
    traces: tuple[Tracing, ...] = ()
    isolated: bool = False
    source: str = ""
    passes: int | None = None
    interference: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Measurement:
    region: str
    kernel: str | None
    signal: str
    value: float
    unit: str
    low: float
    high: float
    attribution: Attribution
    context: Context
    run: str
