"""The repeats that a capture has of one kernel."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike, NDArray

from argus.analysis.instance import InstanceJoin
from argus.capture.instructions import Listed
from argus.evidence import registry
from argus.evidence.counts import Values
from argus.evidence.hardware.join import HardwareJoin
from argus.evidence.time import bounds
from argus.evidence.time.join import TimeJoin
from argus.evidence.whatif import SAVING_SHARE, by_target
from argus.isa import opcodes as ops
from argus.model import statistics
from argus.model.regions import AMBIGUOUS
from argus.model.request import Observation
from argus.model.runs import Measurement, StoredRun, Variant
from argus.model.statistics import Estimate

_EXPLAINING = Observation(signals=("compiler", "stalls", "instructions", "memory"))
_FEWEST_SAMPLES = 100
Tally = Counter[tuple[str, str]]
Replays = list[NDArray[np.float64]]


@dataclass(frozen=True)
class Window:
    """A region's windows. `replays` has their cycles in each replay of each launch, and `lives` those of all windows.

    `foreign` and `stray` count, by owner and mnemonic, others' instructions in them and the region's own outside.
    `excess` is the share of `lives` by which they exceed the region's own cycles, by PC samples, and its standard
    error. `factors` are the report's bounds over its value. `exposure` is their share that may wait for memory.
    """

    run: StoredRun
    variant: Variant
    replays: Replays
    lives: Replays
    is_whole: bool
    slowdown: float
    foreign: Tally
    stray: Tally
    excess: tuple[float, float] | None
    factors: tuple[float, float]
    exposure: float

    @cached_property
    def cycles(self) -> Estimate:
        return statistics.of_launches(self.replays)

    @cached_property
    def life(self) -> Estimate:
        return statistics.of_launches(self.lives)

    def by_runner_up(self, region: str) -> Window | None:
        others = [result.runner_up for result in self.run.results if result.runner_up]
        if len(others) < len(self.run.results):
            return None
        replays, lives = _repeats(region, self.variant, (each.totals for each in others))
        variant = structs.replace(self.variant, probes="vector" if self.variant.probes == "uniform" else "uniform")
        slowdown = median(each.slowdown for each in others)
        return replace(self, variant=variant, replays=replays, lives=lives, slowdown=slowdown)


def _repeats(region: str, variant: Variant, launches: Iterable[ArrayLike]) -> tuple[Replays, Replays]:
    totals = [np.array(each, np.float64)[:, : len(variant.columns)] for each in launches]
    return [each[:, variant.columns.index(region)] for each in totals], [each.sum(axis=1) for each in totals]


def _tally(rows: list[Listed], chosen: NDArray[np.bool_]) -> Tally:
    return Counter((rows[at].owner.region, rows[at].instruction.mnemonic) for at in chosen.nonzero()[0].tolist())


def _excess(
    shares: NDArray[np.float64], inside: NDArray[np.bool_], column: int, own: NDArray[np.bool_], samples: Values
) -> tuple[float, float]:
    taken, owned = inside @ samples, (inside & own) @ samples
    # One sample more on each side keeps the error honest where a window has few. Without a mixture there is none.
    eased = (owned + 1) / (taken + 2)
    is_mixed = (inside & own).any(axis=1) & (inside & ~own).any(axis=1)
    parts = np.where(is_mixed, owned / np.maximum(taken, 1), (inside & own).any(axis=1))
    variance = (shares**2 * eased * (1 - eased) / (taken + 1) * is_mixed).sum()
    return float(shares[column] - shares @ parts), float(np.sqrt(variance))


class Measured(InstanceJoin):
    @property
    def rank(self) -> int:
        return self.instance.launches[0].key.rank if self.instance.launches else 0

    @property
    def counted(self) -> StoredRun | None:
        """The run that counted its instructions."""
        return self.of(HardwareJoin).run

    @cached_property
    def clock(self) -> tuple[StoredRun, Estimate] | None:
        """The untouched kernel's duration: from clean replays, or else as Nsight Compute timed its launches."""
        if self.reference and any(result.durations_ns for result in self.reference.results):
            return self.reference, statistics.of_launches(result.durations_ns for result in self.reference.results)
        for run in self.stored:
            durations = [result.facts["duration_ns"] for result in run.results if "duration_ns" in result.facts]
            if durations and not run.variant and not run.exits:
                return run, statistics.of_repeats(durations)
        return None

    @cached_property
    def signals_of(self) -> dict[str, dict[str, Measurement]]:
        """By region below the kernel."""
        found: dict[str, dict[str, Measurement]] = {region: {} for region in self.regions}
        names = {self.instance.path(region): region for region in self.regions}
        for measurement in self.measurements(_EXPLAINING):
            found[names[measurement.region]][measurement.signal] = measurement
        return found

    @cached_property
    def plain_signals(self) -> dict[tuple[str, str], Measurement]:
        """By region below the kernel, and signal."""
        found = self.measurements(Observation(signals=registry.plain_groups()))
        return {(m.region.removeprefix(self.instance.path("")), m.signal): m for m in found}

    @cached_property
    def savings(self) -> dict[str, Measurement]:
        """By target: the share of the kernel's time that a what-if saved."""
        found = by_target(self.measurements(Observation(signals=(SAVING_SHARE,))))
        return {target: signals[SAVING_SHARE] for target, signals in found.items()}

    @cached_property
    def instructions(self) -> Tally:
        return Counter((row.owner.region, row.instruction.mnemonic) for row in self.listing if row.windows)

    @cached_property
    def _exposed(self) -> NDArray[np.bool_]:
        """The instructions at which a warp may wait for memory, or for a warp that does."""
        waits = (bool(row.waits_for) or row.instruction.reaches_global_memory for row in self.listing)
        return np.logical_and(list(waits), [not row.instruction.is_a(ops.TENSOR_SYNC) for row in self.listing])

    def _exposure(self, chosen: NDArray[np.bool_]) -> float:
        samples = self.of(HardwareJoin).of_same_work(self.counted).samples if self.counted else None
        if samples is not None and (count := samples[:-1][chosen].sum()) >= _FEWEST_SAMPLES:
            return float(samples[:-1][chosen & self._exposed].sum() / count)
        return float((chosen & self._exposed).any())

    @cached_property
    def exposure(self) -> float:
        """The share of its warps' time that may be a wait for memory."""
        whole = self._exposure(np.ones(len(self.listing), bool))
        calm = sum((1 - w.exposure) * w.cycles.value / (w.life.value or 1) for w in self.windows.values())
        return max(min(whole, 1 - calm), 0.0)

    @cached_property
    def windows(self) -> dict[str, Window]:
        """Of the regions that probes timed."""
        found = {}
        for region in self.regions:
            run = self.of(TimeJoin).timed_by(region)
            if run and run.variant and region in run.variant.columns and all(result.totals for result in run.results):
                found[region] = self._window(region, run, run.variant)
        return found

    def _window(self, region: str, run: StoredRun, variant: Variant) -> Window:
        timing, traced = self.of(TimeJoin).timings[run.id], self.of(TimeJoin).traced.get(run.id)
        listing, column = list(timing.listing), variant.columns.index(region)
        inside = bounds.membership(listing, variant.columns)
        own = np.array([row.owner.region == region != AMBIGUOUS for row in listing])
        samples, verdict = self.of(HardwareJoin).of_same_work(run).samples, self.runs[run.id].disturbance
        return Window(
            run,
            variant,
            *_repeats(region, variant, (result.totals for result in run.results)),
            not traced or traced.is_whole(traced.slices.stack(run.results)),
            (verdict and verdict.slowdown) or 1.0,
            _tally(listing, inside[column] & ~own),
            _tally(listing, inside.any(axis=0) & ~inside[column] & own),
            None if samples is None else _excess(timing.shares, inside, column, own, samples[:-1]),
            timing.factors(region),
            self._exposure(inside[column]),
        )


def probed_alike(old: Measured, new: Measured) -> tuple[Measured, Measured]:
    """Copies in which each region is timed by one kind of probe on both sides, where a runner-up allows that."""
    before, after = copy.copy(old), copy.copy(new)
    before.windows, after.windows = dict(old.windows), dict(new.windows)
    for region, was in old.windows.items():
        if (now := new.windows.get(region)) and was.variant.probes != now.variant.probes:
            pairs = (was, now.by_runner_up(region)), (was.by_runner_up(region), now)
            alike = [(a, b) for a, b in pairs if a and b and a.variant.probes == b.variant.probes]
            lightest = min(alike, key=lambda pair: max(each.slowdown for each in pair), default=(was, now))
            before.windows[region], after.windows[region] = lightest
    return before, after
