"""The catalogue of signals, and the scopes that each can have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from argus.model.errors import InputError, suggestion


@dataclass(frozen=True)
class Signal:
    """A name that ends in `<...>` stands for a family."""

    name: str
    unit: str
    meaning: str

    @property
    def stem(self) -> str:
        return self.name.partition("<")[0]

    def covers(self, name: str) -> bool:
        if self.stem == self.name:
            return name == self.name
        return name.startswith(self.stem) or name == self.stem.rstrip(".")


@dataclass(frozen=True)
class Group:
    """`default` says whether a request that names no signals asks for it."""

    name: str
    source: str
    scopes: tuple[str, ...]
    signals: tuple[Signal, ...]
    default: Literal["yes", "where it can be had", "no"] = "yes"


_HARDWARE_SCOPES = ("kernel", "rank", "device", "launch", "role")
_PROBE_SCOPES = ("kernel", "rank", "device", "stream", "launch", "sm", "cta", "warp", "role", "occurrence", "tag")
_INSTRUCTIONS = "instructions"

GROUPS = {
    group.name: group
    for group in (
        Group(
            "compiler",
            "the cubin and its PTX",
            ("kernel", "role"),
            (
                Signal("sass.instructions", _INSTRUCTIONS, "machine instructions in the binary"),
                Signal("sass.opcode.<MNEMONIC>", _INSTRUCTIONS, "those with one mnemonic"),
                Signal("sass.line.<FILE:LINE>", _INSTRUCTIONS, "those from one source line"),
                Signal("sass.access.<SPACE>.<BITS>", _INSTRUCTIONS, "global or shared accesses of one width"),
                Signal("sass.live_registers", "registers", "the most that hold a value still needed, at any of them"),
                Signal("sass.spills", _INSTRUCTIONS, "local-memory loads and stores: spills, and stack arrays"),
                Signal("sass.barriers", _INSTRUCTIONS, "CTA and cluster barriers, and mbarrier operations"),
            ),
        ),
        Group(
            "time",
            "spliced probes",
            _PROBE_SCOPES,
            (
                Signal("time.cycles", "cycles", "SM cycles in the region's windows, summed over warps and launches"),
                Signal("time.share", "fraction", "those cycles, over all the cycles that the warps lived"),
                Signal("time.warps", "warps", "warps that entered the region's windows"),
                Signal("time.mean", "cycles", "cycles of such a warp: the mean"),
                Signal("time.p5", "cycles", "the 5th percentile over those warps"),
                Signal("time.median", "cycles", "the median"),
                Signal("time.p95", "cycles", "the 95th percentile"),
                Signal("time.slowest_cta", "cycles", "the mean of such warps in the CTA where it is highest"),
                Signal("time.imbalance", "ratio", "that, over the mean of all"),
            ),
        ),
        Group(
            "trace",
            "probes that write a record at each change of region",
            _PROBE_SCOPES,
            (
                Signal("trace.entries", "entries", "times that a warp entered the region and ran code of its own"),
                Signal("trace.mean", "cycles", "cycles in the region's windows, of one such occurrence: the mean"),
                Signal("trace.p5", "cycles", "the 5th percentile over those occurrences"),
                Signal("trace.median", "cycles", "the median"),
                Signal("trace.p95", "cycles", "the 95th percentile"),
                Signal("trace.max", "cycles", "the longest"),
                Signal("trace.start", "ns", "the first entry, from the start of the launch's first warp"),
                Signal("trace.end", "ns", "the last exit, likewise"),
            ),
            "no",
        ),
        Group(
            "waits",
            "a trace with probes around each wait",
            _PROBE_SCOPES,
            (
                Signal("wait.cycles", "cycles", "cycles that warps waited in the region, summed as `time.cycles` is"),
                Signal("wait.issue_cycles", "cycles", "its other cycles: issuing, and queueing to issue"),
                Signal("wait.share", "fraction", "the waits, over all the region's cycles"),
                Signal("wait.kind.<KIND>", "fraction", "that by kind: scoreboard, wgmma, copy, mbarrier or barrier"),
                Signal("wait.for.<REGION>", "fraction", "that by the region whose work it is; `a|b` if either's"),
                Signal("wait.under_wgmma", "fraction", "that while the warp's own `wgmma` may still be running"),
                Signal("wait.blame", "fraction", "its issue cycles and the waits that it causes, over warps' lives"),
            ),
            "where it can be had",
        ),
        Group(
            "completion",
            "a variant that waits for the region's asynchronous work at once",
            _PROBE_SCOPES,
            (
                Signal("completion.batches", "batches", "batches of loads, copies or `wgmma` that warps issued"),
                Signal("completion.latency", "cycles", "from the start of a batch's issue to its finish: the mean"),
                Signal("completion.p5", "cycles", "the 5th percentile over those batches"),
                Signal("completion.median", "cycles", "the median"),
                Signal("completion.p95", "cycles", "the 95th percentile"),
                Signal("completion.outstanding", "cycles", "the part of the mean that follows the issue"),
                Signal("completion.exposed", "cycles", "what the kernel itself waits for a batch, on average"),
                Signal("completion.hidden", "fraction", "the part of `outstanding` that it doesn't wait for"),
            ),
            "no",
        ),
        Group(
            "stalls",
            "Nsight Compute",
            _HARDWARE_SCOPES,
            (
                Signal("pc.samples", "samples", "times that a sampled warp was at one of the region's instructions"),
                Signal("pc.stall.<REASON>", "samples", "those by the warp's state; `selected` means issuing"),
                Signal("pc.wgmma_wait", "samples", "those of `pc.stall.barrier` that wait for a `wgmma`"),
                Signal("pc.waiting", "samples", "those that wait for global memory, asynchronous work or other warps"),
                Signal("pc.waits_for.<REGION>", "samples", "those by the region whose work it is; `a|b` if either's"),
                Signal("pc.line.<FILE:LINE>", "samples", "those on one source line"),
            ),
        ),
        Group(
            "instructions",
            "Nsight Compute",
            _HARDWARE_SCOPES,
            (
                Signal("executed.instructions", _INSTRUCTIONS, "instructions that warps executed"),
                Signal("executed.opcode.<MNEMONIC>", _INSTRUCTIONS, "those with one mnemonic"),
            ),
        ),
        Group(
            "memory",
            "Nsight Compute",
            _HARDWARE_SCOPES,
            (
                Signal("memory.global.sectors", "sectors", "32-byte sectors that global accesses asked for"),
                Signal("memory.global.ideal_sectors", "sectors", "the fewest that would hold the same bytes"),
                Signal("memory.global.efficiency", "fraction", "ideal over actual: below 1, accesses are uncoalesced"),
                Signal("memory.shared.wavefronts", "wavefronts", "passes that shared-memory accesses took"),
                Signal("memory.shared.ideal_wavefronts", "wavefronts", "the fewest that would move the same bytes"),
                Signal("memory.shared.efficiency", "fraction", "ideal over actual: below 1, banks conflict"),
            ),
        ),
    )
}
DEFAULT_GROUPS = tuple(name for name, group in GROUPS.items() if group.default != "no")
_SIGNALS = [(signal, group) for group in GROUPS.values() for signal in group.signals]


def group_of(name: str) -> Group:
    """The group that a name is, or that holds the signal."""
    if name in GROUPS:
        return GROUPS[name]
    for signal, group in _SIGNALS:
        if signal.covers(name):
            return group
    hint = suggestion(name, [*GROUPS, *(signal.stem.rstrip(".") for signal, _ in _SIGNALS)])
    raise InputError(f'unknown signal "{name}". {hint} `argus signals` lists them all.')


def unit_of(name: str) -> str:
    return next(signal.unit for signal, _ in _SIGNALS if signal.covers(name))


def selects(asked: str, name: str) -> bool:
    """Whether asking for a group, family or signal asks for the signal `name`."""
    if asked in GROUPS:
        return any(signal.covers(name) for signal in GROUPS[asked].signals)
    return name == asked or name.startswith(asked.rstrip(".") + ".")
