"""Allowances for what differs between two processes of one program, and no repeat within one can show.

They are assumptions. docs/diff.md sets them beside the drift that was seen.
"""

from __future__ import annotations

from dataclasses import dataclass

# Of cycles, whatever the region does.
CYCLES = 0.01
# Of a time on the GPU: the clock follows temperature and power.
CLOCK = 0.025
# Of the cycles that a region waits for memory, whose pages lie elsewhere in each process.
MEMORY = 0.10
# Likewise of a whole kernel's time, in which other warps hide much of each wait.
KERNEL_MEMORY = 0.05
# Of all a kernel's cycles, for each region: a few cycles of a short window say nothing.
OF_KERNEL = 0.002
# The most by which a change of time without one of cycles is put down to the clock.
MOST_CLOCK = 0.15
# Of a time that depends on the host or on another rank.
HOST = 0.30
# Two events around a short kernel measure one of a few lengths that are this far apart.
EVENTS_NS = 1500.0
# For each kernel of a timeline, and each entry of a host region.
LAUNCH_NS = 300.0
ENTRY_NS = 20_000.0


@dataclass(frozen=True)
class Drift:
    """A `share` of the value, which the user may set, and a `fixed` amount in the value's unit."""

    share: float = 0.0
    fixed: float = 0.0
