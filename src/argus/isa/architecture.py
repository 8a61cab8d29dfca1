"""What differs between GPU architectures."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from argus.isa.opcodes import OpcodeClass
from argus.model.launches import WARP_THREADS, Shape

# The registers of an instruction's result (0 if there is none), and of each source. The last source's repeats.
Widths = tuple[int, list[int]]
MAX_REGISTERS = 255
SCHEDULERS = 4
_SCHEDULER_REGISTERS = 16384
REGISTER_GRANULE = 8
_SHARED_GRANULE = 128
RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class SmLimits:
    """The most that is resident on one SM."""

    ctas: int
    warps: int
    shared_bytes: int


_LARGEST_SM = SmLimits(32, 64, 228 * 1024)


def _rounded_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule


def _allocated_shared_bytes(shape: Shape) -> int:
    return _rounded_up(shape.shared_bytes + RESERVED_SHARED_BYTES, _SHARED_GRANULE)


@dataclass(frozen=True, eq=False)
class Architecture:
    """Each default stands for "not known"."""

    sm: int
    # Nsight Compute's name for one of its chips. The others have the same metrics.
    chip: str = ""
    # The patterns that it adds to each class of opcodes.
    opcodes: Mapping[OpcodeClass, str] = field(default_factory=dict)
    # For the instructions that it introduces, from their modifiers and the text of their operands.
    operand_widths: Mapping[OpcodeClass, Callable[[list[str], str], Widths]] = field(default_factory=dict)
    limits: SmLimits | None = None
    # Of its most common GPU.
    usual_sms: int = 0
    # The usual, lowest and highest. The clock sinks under load.
    clock_hz: tuple[float, float, float] = (1.75e9, 0.9e9, 3e9)
    # Dense operations of one SM in a cycle, by the kinds of `operations.per_thread`.
    tensor_operations: Mapping[str, int] = field(default_factory=dict)
    # A pattern for the names of the GPUs whose products take twice as long if they accumulate in fp32.
    half_rate_gpus: str = ""
    # What a kernel must use to reach those rates, if `mma.sync` can't.
    fastest_product: str = ""
    # By a pattern for words of the GPU's name. The first that fits counts.
    dram_bytes_per_s: Mapping[str, float] = field(default_factory=dict)
    # Whether Nsight Compute has every metric of `model.metrics` for it.
    has_all_metrics: bool = False
    # The first release of CUDA whose tools read its code.
    oldest_toolkit: tuple[int, ...] = ()
    # Whether probes have been proven on such a GPU. Otherwise they are put in a kernel's PTX, and run only on copies.
    can_splice: bool = False

    @property
    def name(self) -> str:
        return f"sm_{self.sm}"

    def has_half_rate(self, gpu_name: str) -> bool:
        return bool(self.half_rate_gpus and re.search(self.half_rate_gpus, gpu_name))

    def ctas_per_sm(self, registers: int, shape: Shape) -> int:
        """How many CTAs fit on an SM. Without `limits`, this is an upper bound."""
        limits = self.limits or _LARGEST_SM
        warp_registers = _rounded_up(max(registers, 1), REGISTER_GRANULE) * WARP_THREADS
        warps = min(limits.warps, _SCHEDULER_REGISTERS // warp_registers * SCHEDULERS)
        return min(limits.ctas, warps // shape.warps_per_cta, limits.shared_bytes // _allocated_shared_bytes(shape))

    def carveout_percent(self, ctas: int, shape: Shape) -> int:
        """The part of an SM's shared memory that holds so many CTAs. The driver rounds it up to a size that it has."""
        return min(-(-100 * ctas * _allocated_shared_bytes(shape) // (self.limits or _LARGEST_SM).shared_bytes), 100)

    def most_registers(self, registers: int, shape: Shape) -> int:
        """The most with which as many CTAs fit on an SM as do with `registers`."""
        resident = max(self.ctas_per_sm(registers, shape), 1)
        counts = range(registers, MAX_REGISTERS + 1)
        return max((count for count in counts if self.ctas_per_sm(count, shape) >= resident), default=registers)
