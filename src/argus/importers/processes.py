"""Gives the imported processes their ranks, and stores each once."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from argus.capture import timelines
from argus.capture.store import Capture
from argus.importers.files import File
from argus.importers.recording import Process
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.model.timeline import Timeline


@dataclass(frozen=True)
class _Stored:
    timeline: Timeline
    rank: int | None
    digest: bytes
    first_ns: int
    last_ns: int


def _described(process: Process, file: File) -> _Stored:
    tables = [t for t in (process.tables.ranges, process.tables.calls, process.tables.activities) if t.num_rows]
    digest = hashlib.sha256(repr((process.rank, process.timeline.pid)).encode())
    for table, column in itertools.product(tables, ("start_ns", "end_ns")):
        digest.update(table[column].to_numpy())
    return _Stored(
        replace(process.timeline, source=str(file), dropped=file.lost, bounded=True),
        process.rank,
        digest.digest(),
        min((pc.min(table["start_ns"]).as_py() for table in tables), default=0),
        max((pc.max(table["end_ns"]).as_py() for table in tables), default=0),
    )


class Processes:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._stored: dict[str, _Stored] = {}
        self._job_ranks = 0

    def add(self, file: File, processes: Iterable[Process]) -> None:
        for process in processes:
            new = _described(process, file)
            self._job_ranks = max(self._job_ranks, process.ranks or 0)
            if twin := next((old for old in self._stored.values() if old.digest == new.digest), None):
                message = f"{file} has the same events as {twin.timeline.source}. They are counted once."
                self._capture.note(Finding("duplicate", "warning", message))
                continue
            for old in self._stored.values():
                self._compare(old, new)
            self._stored[timelines.add(self._capture, new.timeline, process.tables)] = new

    def _compare(self, old: _Stored, new: _Stored) -> None:
        both = f"{old.timeline.source} and {new.timeline.source}"
        is_one_process = old.timeline.pid == new.timeline.pid != 0 and old.rank == new.rank
        # In containers, processes of different machines have the same id.
        is_one_process &= new.rank is not None or old.timeline.clock == new.timeline.clock
        if is_one_process and new.first_ns < old.last_ns and old.first_ns < new.last_ns:
            raise InputError(
                f"{both} record process {new.timeline.pid} at the same time, so its work would count twice. "
                "Import one of them."
            )
        if new.rank is not None and old.rank == new.rank:
            message = (
                f"{both} are both rank {new.rank}, and its totals add them up. To compare runs, import each apart."
            )
            self._capture.note(Finding("same_rank", "warning", message))

    def number(self) -> None:
        """A process without a rank takes the lowest that is free, and keeps it in all its files."""
        taken = {stored.rank for stored in self._stored.values()}
        if 0 < (count := len(taken - {None})) < self._job_ranks:
            message = (
                f"these files have {count} of the job's {self._job_ranks} ranks. Totals and comparisons are of those."
            )
            self._capture.note(Finding("some_ranks", "note", message))
        free = (rank for rank in itertools.count() if rank not in taken)
        given: dict[object, tuple[int, Timeline]] = {}
        for name, stored in self._stored.items():
            timeline, rank = self._capture.manifest.timelines[name], stored.rank
            if rank is None:
                key = (timeline.pid, timeline.clock) if timeline.pid else name
                if key not in given:
                    given[key] = (next(free), timeline)
                rank = given[key][0]
            self._capture.manifest.timelines[name] = replace(timeline, rank=rank)
        if given and len(self._stored) > 1:
            listed = "; ".join(
                f"{rank} is {f'process {timeline.pid} of ' * bool(timeline.pid)}{timeline.source}"
                for rank, timeline in given.values()
            )
            is_one_file = len({stored.timeline.source for stored in self._stored.values()}) == 1
            message = f"no rank was recorded, so Argus numbered these, and totals add them up: {listed}."
            self._capture.note(Finding("ranks_numbered", "note" if is_one_file else "warning", message))
