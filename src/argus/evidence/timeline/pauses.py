"""The part of a timeline that Argus disturbed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from argus.evidence.timeline.intervals import NEVER, Flags, Ints, Spans, all_but_each, pick
from argus.evidence.timeline.records import Records

_LEAST_SHARE = 0.25
_FEWEST_RECORDS = 20
ALWAYS = Spans(np.array([NEVER // 2]), np.array([-2 * NEVER]))


def _next(ends: Ints, times: Ints, otherwise: Ints | int) -> Ints:
    """The first of `ends` after each time."""
    found = np.searchsorted(ends := np.sort(ends), times, side="right")
    return np.where(found < len(ends), np.append(ends, 0)[found], otherwise)


def after_own(records: Records) -> Spans:
    """Argus's copies hold up the work behind them, which may be long after the pause in which they were queued."""
    return _after_pauses(records) | _until_work(records, records.own_work)


def _until_work(records: Records, spans: Spans) -> Spans:
    return Spans(spans.starts, _next(records.activities.start, spans.ends - 1, spans.ends))


def lengthened(records: Records) -> Spans:
    """The part of `after_own` in which the GPU lost time. A host's lost lead costs none while work stays queued."""
    work, gaps = records.activities, records.busy.gaps()
    following = np.minimum(np.searchsorted(work.start, gaps.ends), len(work.start) - 1)
    is_lost = (records.handed[following] > gaps.starts) & (_after_pauses(records).within(gaps.starts, gaps.ends) > 0)
    own = _until_work(records, records.pauses) | _until_work(records, records.own_work)
    return own | Spans(gaps.starts[is_lost], gaps.ends[is_lost])


def _after_pauses(records: Records) -> Spans:
    return Spans(records.pauses.starts, _recovery(records)[1])


def drained(records: Records) -> tuple[Ints, Ints, Ints]:
    """For each pause: its start, until when a call may have found the GPU further on for it, and by how much."""
    pauses, calls = records.pauses, records.calls
    lead_ns, recovered = _recovery(records)
    lead_ns = np.maximum(lead_ns, records.busy.within(pauses.starts, pauses.ends) if len(pauses) else 0)
    synchronised = _next(calls.end[calls.are("sync")], recovered - 1, recovered + lead_ns)
    return pauses.starts, np.minimum(recovered + lead_ns, synchronised), lead_ns


def _recovery(records: Records) -> tuple[Ints, Ints]:
    """A pause drains the GPU, and so costs the host its lead. This gives that, and until when it shows.

    It shows until the host next synchronises, or the GPU has been idle for as long as the lead would have hidden.
    """
    pauses, work, calls = records.pauses, records.activities, records.calls
    if not len(pauses) or not len(work.start):
        return 0 * pauses.ends, pauses.ends
    by_issue = np.argsort(records.handed, kind="stable")
    queued = np.searchsorted(records.handed[by_issue], pauses.starts, side="right") - 1
    done = pick(np.maximum.accumulate(work.end[by_issue]), queued, NEVER)
    lead_ns = np.maximum(np.minimum(done, pauses.ends) - pauses.starts, 0)
    resumed = _next(work.start, pauses.ends - 1, pauses.ends)
    last = np.maximum(resumed, work.end.max())
    if len(idle := records.busy.gaps()):
        needed_ns = idle.before(resumed) + lead_ns
        last = np.where(needed_ns <= idle.total_ns, idle.reaching(needed_ns), last)
    recovered = np.minimum(np.where(lead_ns > 0, last, resumed), _next(calls.end[calls.are("sync")], resumed, last))
    return lead_ns, np.maximum(recovered, resumed)


def of_peers(
    paused: Sequence[Spans], groups: Mapping[str, Sequence[int]], clocks: Mapping[str, tuple[int, int]]
) -> dict[int, Spans]:
    """When the others were paused, on each process's own clock. `groups` has the processes of each clock.

    `clocks` has the offset and the uncertainty of those that are known. A pause on any other may have been at any time.
    """
    whole = {clock: reduce(Spans.__or__, (paused[number] for number in numbers)) for clock, numbers in groups.items()}
    pausing = {clock for clock, spans in whole.items() if len(spans)}
    unaligned = pausing - clocks.keys()
    on_axis = [spans.moved(*clocks.get(clock, (0, 0))) for clock, spans in whole.items()]
    found = {}
    for (clock, numbers), elsewhere in zip(groups.items(), all_but_each(on_axis), strict=True):
        offset_ns, doubt_ns = clocks.get(clock, (0, 0))
        is_lost = bool(unaligned) if clock in clocks else len(pausing) > (clock in pausing)
        for number, beside in zip(numbers, all_but_each([paused[number] for number in numbers]), strict=True):
            found[number] = ALWAYS if is_lost else beside | elsewhere.moved(-offset_ns, doubt_ns)
    return found


def after_peers(records: Records, paused: Spans) -> Spans:
    """A rank is out of step with a `paused` one until a collective has brought them together."""
    on_gpu, calls = records.activities.end[records.is_collective], records.calls
    ends = on_gpu if len(on_gpu) else calls.end[calls.are("collective")]
    return Spans(paused.starts, _next(ends, paused.ends, paused.ends))


def calm_work(records: Records, disturbed: Spans) -> Flags:
    """The activities that touch nothing `disturbed`, from their call to their end."""
    work = records.activities
    return np.equal(disturbed.within(np.where(records.call >= 0, records.issued, work.start), work.end), 0)


def is_substantial(calm: Flags) -> bool:
    return bool(calm.all() or calm.sum() >= max(_FEWEST_RECORDS, _LEAST_SHARE * len(calm)))
