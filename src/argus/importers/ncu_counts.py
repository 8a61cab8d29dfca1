"""The counters of one result of an Nsight Compute report, as the columns that a capture stores."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from argus.importers import ncu_report
from argus.importers.ncu_file import Metrics, Result
from argus.importers.protobuf import Malformed
from argus.model.metrics import counts_instructions, is_metric

# The hardware's own counts of executed instructions, which are of the whole kernel.
_WHOLE_EXECUTED = ("smsp__inst_executed.sum", "sm__inst_executed.sum")
_NOT_COUNTED = ("device__", "profiler__", "pmsampling:", "numa__", "nvlink__", ncu_report.FUNCTION_ADDRESS)
_LARGEST_COUNT = 1 << 56


def facts(metrics: Metrics) -> dict[str, float]:
    numbers = {fact: metrics.number(name) for fact, name in ncu_report.FACTS.items()}
    return {fact: float(number) for fact, number in numbers.items() if number is not None}


def whole_metrics(metrics: Metrics) -> list[str]:
    """The raw metrics that are worth keeping: what was counted for the whole GPU."""
    names = (name for name in metrics if is_metric(name) and not counts_instructions(name))
    return [name for name in names if not name.startswith(_NOT_COUNTED) and metrics.number(name) is not None]


def start_of(result: Result) -> int | None:
    entries = result.metrics.instances(ncu_report.FUNCTION_ADDRESS)
    if len(entries) == 1 and isinstance(address := entries[0][1], int):
        return address
    return result.module.addresses.get(result.symbol) if result.module else None


def has_addresses(result: Result) -> bool:
    return start_of(result) is not None and bool(ncu_report.signals_of(result.metrics))


def _count(value: object) -> int:
    if not isinstance(value, int | float) or not 0 <= value < _LARGEST_COUNT or value != int(value):
        raise Malformed
    return int(value)


def columns(result: Result, instructions: int) -> dict[str, NDArray[np.int64]]:
    """A value for each instruction, and one more for what has none. The file has no checksum, but it has totals."""
    metrics, start = result.metrics, start_of(result)
    found = {}
    for name, signal in ncu_report.signals_of(metrics).items():
        if (total := metrics.value(name)) is None or isinstance(total, str):  # the pass that counts it failed
            continue
        instances = [(at if isinstance(at, int) else 0, _count(value)) for at, value in metrics.instances(name)]
        if instances and sum(value for _, value in instances) != total:
            raise Malformed
        if start is None or not instances:
            instances = [(-1, _count(total))]
        found[signal] = ncu_report.by_instruction(instances, start or 0, instructions)
    executed = ncu_report.COUNTERS[ncu_report.EXECUTED]
    for total in map(metrics.number, _WHOLE_EXECUTED):
        if total is not None and executed not in found:
            found[executed] = ncu_report.by_instruction([(-1, _count(round(total)))], 0, instructions)
    stalls = [values for signal, values in found.items() if signal.startswith("pc.stall.")]
    if stalls:  # each sample has one reason
        found.setdefault(ncu_report.COUNTERS[ncu_report.SAMPLES], np.sum(stalls, axis=0))
    return found
