"""Signals from the GPU's counters."""

from __future__ import annotations

from argus.model.catalogue.base import INSTRUCTIONS, Group, Signal
from argus.model.metrics import RAW, THROUGHPUT

_HARDWARE_SCOPES = ("kernel", "rank", "device", "launch", "role")
_WHOLE_GPU_SCOPES = ("kernel", "rank", "device", "launch")

GROUPS = (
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
            Signal("executed.instructions", INSTRUCTIONS, "instructions that warps executed"),
            Signal("executed.opcode.<MNEMONIC>", INSTRUCTIONS, "those with one mnemonic"),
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
    Group(
        THROUGHPUT,
        "Nsight Compute",
        _WHOLE_GPU_SCOPES,
        (
            Signal("throughput.duration", "ns", "the time for which the GPU is in the region's phases"),
            Signal("throughput.dram.read_bytes", "bytes", "read from DRAM, starting with empty caches"),
            Signal("throughput.dram.write_bytes", "bytes", "written to DRAM; the last ones stay in L2"),
            Signal("throughput.dram.rate", "bytes/s", "both, over the duration"),
            Signal("throughput.l2.bytes", "bytes", "that the SMs read from L2 or wrote to it"),
            Signal("throughput.l2.rate", "bytes/s", "those over the duration"),
            Signal("throughput.pipe.<PIPE>", "fraction", "of the duration for which a pipe of the mean SM is busy"),
            Signal("throughput.ops.<KIND>", "ops", "arithmetic operations, by unit and type; a multiply-add is two"),
            Signal("throughput.op_rate", "ops/s", "all of them, over the duration"),
            Signal("throughput.intensity", "ops/byte", "all of them, over the DRAM bytes"),
            Signal("throughput.roof.memory", "fraction", "the DRAM rate over its ceiling"),
            Signal("throughput.roof.compute", "fraction", "the rate of the busiest unit's operations over its ceiling"),
            Signal("throughput.roofline", "fraction", "the greater of those: 1 is on the roofline"),
            Signal("throughput.ceiling.dram", "bytes/s", "the best that a streaming kernel got from this GPU"),
            Signal("throughput.ceiling.<KIND>", "ops/s", "the most operations a cycle, at the launch's measured clock"),
        ),
        default="no",
    ),
    Group(
        RAW,
        "Nsight Compute",
        _WHOLE_GPU_SCOPES,
        (Signal("<METRIC>", "", "any metric of `ncu --query-metrics`, by its own name and in its own unit"),),
        default="no",
    ),
)
