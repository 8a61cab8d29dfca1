"""Which probes time a kernel: spliced totals, else a spliced trace, else totals over several runs, else PTX probes."""

from __future__ import annotations

from argus.evidence.base import PreparedKernel, remembered
from argus.model.scopes import needs_trace
from argus.variants import addresses, builders, resources
from argus.variants.builders import VariantBuilder
from argus.variants.errors import Declined
from argus.variants.totals import record
from argus.variants.totals.splice import columns_for
from argus.variants.trace import spare_registers
from argus.variants.trace.plan import ProbePlan
from argus.variants.trace.regions import RegionWindows
from argus.variants.trace.spare_registers import SpareRegisters

_MOST_TOTALS_BYTES = 1 << 30


@remembered
def spare_registers_of(prepared: PreparedKernel) -> SpareRegisters:
    """Raises `Declined` if no trace can be spliced."""
    addresses.find(prepared.kernel)
    return spare_registers.find(prepared.kernel, prepared.shape)


@remembered
def trace_windows(prepared: PreparedKernel, timed: frozenset[str]) -> RegionWindows:
    """Raises `Declined` if no trace of these regions can be spliced."""
    return RegionWindows(prepared.kernel, prepared.owners, timed, spare_registers_of(prepared))


def spliced(prepared: PreparedKernel, plan: ProbePlan) -> VariantBuilder:
    return builders.spliced(prepared.kernel, plan, spare_registers_of(prepared))


def timed_windows(prepared: PreparedKernel) -> list[str]:
    """A region without a window of its own is bounded by the windows that it lies in."""
    wanted = prepared.regions("time")
    hosts = {
        label for label, owner in zip(prepared.windows.labels, prepared.owners, strict=False) if owner.region in wanted
    }
    return [name for name in prepared.windows.names if name in wanted] or sorted(hosts)


def totals_per_run(prepared: PreparedKernel) -> int:
    """Unless every window has a total, one more is needed for the rest."""
    capacity = resources.capacity(prepared.kernel, prepared.shape)
    return capacity if len(timed_windows(prepared)) == len(prepared.windows.names) <= capacity else capacity - 1


def _can_keep_totals(prepared: PreparedKernel) -> bool:
    """Totals that would take several runs give way to a spliced trace, which takes one."""
    if prepared.no_totals:
        return False
    try:
        addresses.find(prepared.kernel)
    except Declined:
        return False
    timed = timed_windows(prepared)
    if record.buffer_bytes(prepared.shape, len(columns_for(prepared.windows, timed))) > _MOST_TOTALS_BYTES:
        return False
    if len(timed) <= (limit := totals_per_run(prepared)):
        return True
    try:
        trace_windows(prepared, frozenset(prepared.regions("time")))
    except Declined:
        return limit > 0
    return False


def totalled(prepared: PreparedKernel) -> bool:
    """Whether some of the `time` that is asked of it comes from totals."""
    return (
        "time" in prepared.groups and not all(map(needs_trace, prepared.scopes("time"))) and _can_keep_totals(prepared)
    )


def time_is_traced(prepared: PreparedKernel) -> bool:
    return "time" in prepared.groups and (
        any(map(needs_trace, prepared.scopes("time"))) or not _can_keep_totals(prepared)
    )
