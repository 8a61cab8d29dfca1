"""The critical path of a process: from the end of its GPU work back to its first launch, along what each waited for."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from argus.analysis.system.facts import Column, Facts, of_activities
from argus.analysis.system.host import Host
from argus.analysis.system.intervals import Ints, Spans, pick, rows_by, shares
from argus.analysis.system.order import PROMPT_NS, Order
from argus.analysis.system.records import Records

SIGNAL = "critical.time"
# The GPU's times are converted to the host's clock, so work can seem to end just after the wait for it.
_SKEW_NS = 5_000


def _awaited(records: Records, host: Host, order: Order) -> Ints:
    """For each activity, the last one for which its thread had blocked before issuing it, or -1."""
    calls, work = records.calls, records.activities
    waited = np.where(calls.are("sync"), order.last_ended(calls.end + _SKEW_NS), -1)
    copies = np.flatnonzero(pick(calls.are("copy"), records.call, 0))
    copies = copies[work.end[copies] <= calls.end[records.call[copies]] + _SKEW_NS]
    waited[records.call[copies]] = copies
    waits = np.flatnonzero(order.end_of(waited) > calls.start)
    waits = waits[np.argsort(calls.end[waits], kind="stable")]
    awaited = np.full(len(work.start), -1)
    for rows in rows_by(records.thread):
        patron = host.patrons.get(int(records.thread[rows[0]]))
        own = waits[np.isin(calls.thread[waits], [each for each, its in host.patrons.items() if its == patron])]
        awaited[rows] = pick(waited[own], np.searchsorted(calls.end[own], records.issued[rows], side="right") - 1, -1)
    return np.where(awaited < np.arange(len(awaited)), awaited, -1)


def critical_path(records: Records, host: Host, order: Order, disturbed: Spans) -> Iterator[Facts]:
    """Time is surely on it where nothing else ran on a GPU, and any of an activity's time may be."""
    work = records.activities
    if not (records.call >= 0).any():
        return
    blocked = order.end_of(order.blocker)
    is_queued = (blocked >= records.issued) & ((blocked >= records.handed) | (work.start - blocked <= PROMPT_NS))
    by_host = (records.call >= 0) & ~is_queued
    before = np.where(order.blocker >= 0, order.blocker, order.latest)
    before = np.where(by_host, _awaited(records, host, order), before)
    links, chain = before.tolist(), [int(work.end.argmax())]
    while (link := links[chain[-1]]) >= 0:
        chain.append(link)
    path = np.array(chain[::-1])
    origin = np.where(records.call >= 0, records.issued, work.start).min()
    begun = np.where(by_host[path], records.handed[path], work.start[path])
    since = np.minimum(np.append(origin, work.end[path[:-1]]), begun)
    since = np.minimum.accumulate(since[::-1])[::-1]
    until = np.append(since[1:], work.end[path[-1]])
    own = np.where(by_host[path], np.minimum(begun, until), since)

    def on_gpu() -> Iterator[Column]:
        value, high = np.zeros(len(work.start)), disturbed.outside(work.start, work.end)
        value[path] = disturbed.outside(own, until)
        high[path] += disturbed.outside(own, np.maximum(own, work.start[path]))
        alone_ns = shares(work.start, work.end)[1]
        yield Column(SIGNAL, value, np.maximum(value - (work.end - work.start - alone_ns), 0), high, is_inferred=True)

    def on_host() -> Iterator[Column]:
        value, low = (spans.outside(pieces.start, pieces.end) for spans in (disturbed, disturbed | records.busy))
        yield Column(SIGNAL, value, low, is_inferred=True)

    late = np.flatnonzero(by_host[path])
    threads = records.thread[path[late]]
    pieces = host.doing(threads, since[late], own[late])
    yield of_activities(records, on_gpu)
    yield Facts(pieces.region, {"thread": threads[pieces.whole]}, on_host)
