"""What else differs in a region or a kernel, and may explain a change of its time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from argus.analysis.diff.measured import Measured
from argus.model.changes import Detail
from argus.model.runs import Measurement

_Signals = Mapping[str, Measurement]
_STATIC = ("sass.instructions", "sass.live_registers", "sass.spills", "sass.barriers")
_EFFICIENCIES = ("memory.global.efficiency", "memory.shared.efficiency")
_EXECUTED, _SAMPLES, _STALL = "executed.instructions", "pc.samples", "pc.stall."
# Smaller differences aren't worth a reader's time.
_LEAST_SHARE, _LEAST_STALL_SHARE = 0.01, 0.05
_SIGMAS, _FEWEST_SAMPLES, _MOST_STALLS = 3.0, 20, 2


def _value(signals: _Signals, name: str) -> float:
    return signals[name].value if name in signals else 0


def _stalls(was: _Signals, now: _Signals) -> list[Detail]:
    """As shares of the region's samples, where sampling doesn't explain the difference."""
    counts = _value(was, _SAMPLES), _value(now, _SAMPLES)
    found = []
    for name in sorted({*was, *now}) if min(counts) >= _FEWEST_SAMPLES else ():
        before, after = _value(was, name) / counts[0], _value(now, name) / counts[1]
        if name.startswith(_STALL):
            mean = (before + after) / 2
            error = math.sqrt(mean * (1 - mean) * (1 / counts[0] + 1 / counts[1]))
            if abs(after - before) > max(_SIGMAS * error, _LEAST_STALL_SHARE):
                found.append((abs(after - before), Detail(name, before, after)))
    return [detail for _, detail in sorted(found, key=lambda each: -each[0])[:_MOST_STALLS]]


def _savings(old: Measured, new: Measured, targets: Iterable[str]) -> Iterator[Detail]:
    """Those whose bounds don't meet."""
    for target in targets:
        was, now = old.savings.get(target), new.savings.get(target)
        if was and now and (was.high < now.low or now.high < was.low):
            yield Detail(was.signal if target in new.regions else f"{was.signal}({target})", was.value, now.value)


def of_region(region: str, old: Measured, new: Measured) -> Iterator[Detail]:
    yield from _savings(old, new, [region])
    was, now = old.signals_of[region], new.signals_of[region]
    if _STATIC[0] in was and _STATIC[0] in now:
        values = ((name, _value(was, name), _value(now, name)) for name in _STATIC)
        yield from (Detail(*each) for each in values if each[1] != each[2])
    if old.counted and new.counted and _EXECUTED in was and _EXECUTED in now:
        before, after = was[_EXECUTED].value / len(old.counted.results), now[_EXECUTED].value / len(new.counted.results)
        if abs(after - before) > _LEAST_SHARE * before:
            yield Detail(_EXECUTED, before, after)
    for name in _EFFICIENCIES:
        if name in was and name in now and abs(was[name].value - now[name].value) > _LEAST_SHARE:
            yield Detail(name, was[name].value, now[name].value)
    yield from _stalls(was, now)


def _facts(each: Measured) -> dict[str, float | str]:
    facts: dict[str, float | str] = {
        "name": each.instance.path(""),
        "code": each.build.code_hash[:8],
        "registers": each.build.registers,
        "sass.instructions": each.instructions.total(),
        "sass.spills": sum(_value(signals, "sass.spills") for signals in each.signals_of.values()),
    }
    if shape := each.instance.shape:
        grid, block = ("x".join(map(str, sizes)) for sizes in (shape.grid, shape.block))
        facts |= {"grid": grid, "block": block, "shared_bytes": shape.shared_bytes}
    if window := next(iter(each.windows.values()), None):
        facts["ctas_per_sm"] = window.variant.clean_ctas_per_sm
    return facts


def of_kernel(old: Measured, new: Measured) -> Iterator[Detail]:
    yield from _savings(old, new, (target for target in new.savings if target not in new.regions))
    was, now = _facts(old), _facts(new)
    yield from (Detail(name, was[name], now[name]) for name in was if now.get(name, was[name]) != was[name])
