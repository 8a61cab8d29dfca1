"""The time signals of one probe run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argus.capture.instructions import Listed
from argus.evidence import interruption
from argus.evidence.counts import Row, Values
from argus.evidence.hardware.join import InstructionCounts
from argus.evidence.time import bounds
from argus.model.regions import AMBIGUOUS
from argus.model.runs import Attribution, LaunchResult, StoredRun, Variant

# What one probe adds to the window that it opens, where that wasn't measured: for totals, and for any trace.
PROBE_CYCLES = {"vector": 12, "uniform": 48}
TRACE_PROBE_CYCLES = 48
# Beyond this difference in a window's share, probes and PC samples are said to disagree.
AGREEMENT = 0.03
# An allowance for what replays can't show, such as a probe's effect on the code beside it.
REPEATABILITY = 0.01
# The most that two CUDA events add to what lies between them.
_EVENTS_NS = 3000


def probe_cycles(variant: Variant) -> float:
    return variant.probe_cycles or (TRACE_PROBE_CYCLES if variant.points else PROBE_CYCLES[variant.probes])


def most_slowdown(slowdown: float | None, duration_ns: float | None) -> float | None:
    """The events around a launch add to the variant's duration and to the clean one, and so dilute their ratio."""
    if not slowdown or not duration_ns:
        return slowdown
    clean_ns = duration_ns / slowdown
    return 1 + max(slowdown - 1, 0) * clean_ns / max(clean_ns - _EVENTS_NS, clean_ns / 4) + min(slowdown - 1, 0)


def percentiles(cycles: NDArray[Any]) -> dict[str, float]:
    return dict(zip(("p5", "median", "p95"), np.percentile(cycles, (5, 50, 95)).tolist(), strict=True))


class Timing:
    """`cycles` has a row for each warp of each launch of the run, and a column for each window.

    A trace has one row of sums. It knows how often each window was `entered`, how many `tags` were recorded in it, and
    the `longest_cycles` that a warp lived.
    `margin` is what any of the run's times may be off by.
    `too_short` has the windows whose mean entry is under twice a probe's own cycles, with that mean.
    """

    def __init__(
        self,
        listing: Sequence[Listed],
        run: StoredRun,
        cycles: NDArray[np.int64],
        evidence: InstructionCounts,
        slowdown: float | None,
        entered: NDArray[np.float64] | None = None,
        tags: NDArray[np.float64] | float = 0.0,
        longest_cycles: int = 0,
    ) -> None:
        assert run.variant
        self.listing, self._evidence, self.columns = listing, evidence, run.variant.columns
        self._inside = bounds.membership(listing, self.columns)
        self._mixings: dict[str, bounds.Mixing] = {}
        totals = np.maximum(cycles.sum(axis=0), 1)
        self.shares, self._totals = totals / totals.sum(), totals
        self.probe_cycles, self._is_rebuilt = probe_cycles(run.variant), run.variant.probes == "ptx"
        self.sampled_shares = self._sampled_shares()

        # Each column's own uncertainty, as factors: the spread of replays, the slowdown, and the probes' own cycles.
        replays = [np.array(result.totals)[:, : len(totals)] for result in run.results]
        disturbance = abs(slowdown - 1) if slowdown else 0.0
        margin = disturbance + REPEATABILITY + (max(map(_unevenness, run.results)) if run.variant.points else 0.0)
        self.margin = margin
        self._below = sum(replay.min(axis=0) for replay in replays) / totals - margin
        self._above = np.maximum(sum(replay.max(axis=0) for replay in replays) / totals, 1) + margin
        if entered is None and evidence.executed is not None:
            counts = [bounds.entries(listing, window, evidence.executed) for window in self._inside]
            entered = np.array(counts) * len(run.results) / evidence.launches
        if entered is None or self._is_rebuilt:  # any window may hold all the time that the probes added
            self._below -= disturbance / self.shares
        self._probed = np.zeros(len(totals))
        if entered is None:
            entered = np.count_nonzero(cycles, axis=0)  # at least
        else:
            self._probed = self.probe_cycles * (entered + tags) / totals
            self._below -= self._probed
        lengths = zip(self.columns, (totals / np.maximum(entered, 1)).tolist(), entered, strict=True)
        self.too_short = {name: length for name, length, count in lengths if count and length < 2 * self.probe_cycles}
        if self.sampled_shares is not None:
            is_heard = (self.disagreement > AGREEMENT) | self._is_rebuilt
            second_opinion = np.where(is_heard, self.sampled_shares / self.shares, 1)
            self._below, self._above = np.minimum(self._below, second_opinion), np.maximum(self._above, second_opinion)
        lives = [replay.sum(axis=1).tolist() for replay in replays]
        repeats = [result.durations_ns for result in run.results] if run.variant.points else lives
        is_long = (longest_cycles or int(cycles.sum(axis=1).max(initial=0))) > interruption.TURN_CYCLES
        self.is_interrupted = interruption.may_be_interrupted(run, repeats, is_long=is_long)
        if self.is_interrupted:
            self._below, self._above = 0 * self._below, np.maximum(self._above, 1 / self.shares)
        self._below = np.clip(self._below, 0, 1)

    @cached_property
    def windows(self) -> set[str]:
        """The regions that have a window, whether the run timed it or not."""
        return {name for row in self.listing for name in row.windows}

    def _sampled_shares(self) -> NDArray[np.float64] | None:
        samples = self._evidence.samples
        if samples is None or not samples.sum():
            return None
        # A subroutine that runs in several windows can't be placed, so it is in no window's share.
        placed = self._inside & (self._inside.sum(axis=0) == 1)
        return np.asarray(placed @ samples[:-1] / samples.sum())

    @property
    def disagreement(self) -> NDArray[np.float64]:
        """The difference between each window's two shares, less what the samples' own noise could explain."""
        assert self.sampled_shares is not None and self._evidence.samples is not None
        count = self._evidence.samples.sum()
        # Near 0 and 1 the variance vanishes, and the rule of three holds.
        noise = np.maximum(2 * np.sqrt(self.shares * (1 - self.shares) / count), 3 / count)
        return np.asarray(np.abs(self.shares - self.sampled_shares) - noise)

    def _mixing(self, region: str) -> bounds.Mixing:
        if region not in self._mixings:
            samples, executed = self._evidence.samples, self._evidence.executed
            mixing = bounds.mixing(self.listing, self.columns, self._inside, region, samples, executed)
            if self._is_rebuilt and samples is None:  # ptxas may have moved any instruction across any probe
                mixing = bounds.Mixing(1.0, tuple(float(column != region) for column in self.columns))
            self._mixings[region] = mixing
        return self._mixings[region]

    def _bounded(self, region: str, totals: Values) -> tuple[int, float, float]:
        mixing = self._mixing(region)
        value, low, high = 0, 0.0, float(totals * self._above @ mixing.stray)
        if region in self.columns:
            value = int(totals[column := self.columns.index(region)])
            low = 0.0 if region == AMBIGUOUS else value * max(self._below[column] - mixing.foreign, 0)
            high += value * self._above[column]
        return value, low, high

    def factors(self, region: str) -> tuple[float, float]:
        """The bounds of the region's cycles in the whole run, over their value."""
        value, low, high = self._bounded(region, self._totals)
        return (float(low / value), float(high / value)) if value else (0.0, 1.0)

    def least(self, region: str, cycles: Values, records: Values) -> NDArray[np.float64]:
        """Lower bounds of stretches of a region that paid for so many records each, in place of the average."""
        below = self.factors(region)[0] + self._probed[self.columns.index(region)]
        return np.asarray(np.maximum(cycles * below - self.probe_cycles * records, 0))

    def rows(self, region: str, cycles: Values, ctas: Values, records: Values | None = None) -> Iterator[Row]:
        """The signals of a region, over the warps in `cycles`. `ctas` has each warp's CTA.

        With tags, `records` says how many each warp made in each window.
        """
        totals = cycles.sum(axis=0)
        column = self.columns.index(region) if region in self.columns else None
        value, low, high = self._bounded(region, totals)
        below, least = low / (value or 1), {}
        if column is not None and value and records is not None:
            lows = self.least(region, cycles[:, column], records[:, column])
            low, least = min(low, float(lows.sum())), dict(_distribution(lows, ctas, cycles[:, column] > 0))
        attribution: Attribution = "sampled" if self._mixing(region).is_pure and not self._is_rebuilt else "shared"
        lifetime = max(int(totals.sum()), 1)
        yield Row(region, "time.cycles", value, int(low), int(np.ceil(high)), attribution)
        yield Row(
            region, "time.share", value / lifetime, float(low / lifetime), float(min(high / lifetime, 1)), "derived"
        )
        if column is not None and value:
            for signal, each in _distribution(cycles[:, column], ctas, cycles[:, column] > 0):
                if signal == "time.warps":
                    yield Row(region, signal, int(each), int(each), int(each), "exact")
                elif signal == "time.imbalance":  # both means have the same foreign share, if it is even over CTAs
                    yield Row(
                        region,
                        signal,
                        each,
                        max(each * low / high, 1.0),
                        min(each * high / max(low, 1), len(cycles)),
                        "derived",
                    )
                else:
                    lower = min(float(each * below), least.get(signal, each))
                    yield Row(region, signal, each, lower, float(each * (high / value)), "derived")


def _unevenness(result: LaunchResult) -> float:
    """A trace is of the last replay alone. This is how far that one's duration is from the median."""
    return abs(result.durations_ns[-1] / (median(result.durations_ns) or 1) - 1) if result.durations_ns else 0.0


def _distribution(cycles: NDArray[Any], ctas: Values, has_entered: NDArray[np.bool_]) -> Iterator[tuple[str, float]]:
    entered, ctas = cycles[has_entered], ctas[has_entered]
    mean = float(entered.mean())
    yield "time.warps", len(entered)
    yield "time.mean", mean
    if len(entered) > 1:
        yield from ((f"time.{name}", value) for name, value in percentiles(entered).items())
    if ctas.min() != ctas.max():
        warps = np.bincount(ctas)
        slowest = max(float((np.bincount(ctas, entered)[warps > 0] / warps[warps > 0]).max()), mean)
        yield "time.slowest_cta", slowest
        yield "time.imbalance", slowest / (mean or 1)
