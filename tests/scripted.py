"""Timelines that are written by hand, in microseconds, so that their answers are known."""

from collections import Counter

import pyarrow as pa

from argus.analysis.join import join
from argus.capture import timelines
from argus.capture.manifest import Manifest
from argus.capture.store import Capture
from argus.evidence.requests import observe
from argus.model.request import Request
from argus.model.sites import Site
from argus.model.timeline import Timeline
from argus.reports.report import Report

# Too late for a float to hold its nanoseconds.
EPOCH_NS = 1_700_000_000_000_000_123
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


class Script:
    def __init__(self, *, shift=0, pauses=(), **fields):
        self._shift, self._site = shift, {}
        self.timeline = Timeline("", "cupti", pauses=tuple(tuple(map(self._ns, each)) for each in pauses), **fields)
        self.ranges, self.calls, self.activities = [], [], []

    def _ns(self, time):
        return EPOCH_NS + round((time + self._shift) * 1000)

    def _span(self, start, end):
        return {"start_ns": self._ns(start), "end_ns": self._ns(end)}

    def range(self, region, start, end, thread=1):
        self.ranges.append({"region": region, "thread": thread, **self._span(start, end)})

    def at(self, *fields, **named):
        """Gives the calls and the work that follow a site."""
        self._site = {"site": Site(*fields, **named).text}

    def call(self, kind, region, start, end, thread=1, name=""):
        row = self._site | {
            "region": region,
            "thread": thread,
            "kind": kind,
            "name": name,
            "correlation": len(self.calls) + 1,
        }
        self.calls.append(row | self._span(start, end))
        return len(self.calls)

    def work(self, name, region, start, end, correlation=0, kind="kernel", device=0, stream=7, size_bytes=0):
        row = self._site | {"region": region, "device": device, "stream": stream, "kind": kind, "name": name}
        self.activities.append(row | {"correlation": correlation, "size_bytes": size_bytes, **self._span(start, end)})

    def launch(self, name, region, at, start, end, thread=1, **where):
        """The call takes 2 us."""
        kind = where.get("kind", "launch")
        self.work(name, region, start, end, self.call(kind, region, at, at + 2, thread), **where)

    def add_to(self, capture):
        parts = (self.ranges, timelines.RANGES), (self.calls, timelines.CALLS), (self.activities, timelines.ACTIVITIES)
        if self._site:
            parts = [(rows, schema.append(pa.field("site", timelines.NAMES))) for rows, schema in parts]
        tables = timelines.Tables(*(pa.Table.from_pylist(rows, schema) for rows, schema in parts))
        timelines.add(capture, self.timeline, tables)
        capture.commit()


def stored(folder, *scripts, **asked):
    capture = Capture.create(folder, Manifest(request=Request((observe(**asked),)), finished=True))
    for script in scripts:
        script.add_to(capture)
    return capture


def reported(*scripts, **asked):
    report = Report(join(stored(None, *scripts, **asked)))
    runs = {run.id for run in report.runs}
    for m in report.measurements:
        assert 0 <= m.low <= m.value <= m.high and m.run in runs, m
        assert m.attribution != "exact" or m.low == m.high, m
    return report


def values(report, signal, field="value", by=lambda m: m.region):
    """Times are in microseconds."""
    totals = Counter()
    for m in report.measurements:
        if m.signal == signal:
            totals[by(m)] += getattr(m, field) / (1000 if m.unit == "ns" else 1)
    return {key: total for key, total in totals.items() if total}


def found(report, kind):
    return [finding for finding in report.findings if finding.kind == kind]
