"""The three tables of a timeline. A `region` is a path of host regions, and is empty outside them all."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow as pa

from argus.capture.manifest import next_id, timeline_file
from argus.capture.store import Capture
from argus.model.errors import InputError
from argus.model.timeline import Timeline

NAMES = pa.dictionary(pa.int32(), pa.string())
_SPAN = dict.fromkeys(("start_ns", "end_ns"), pa.int64())
RANGES = pa.schema({"region": NAMES, "thread": pa.int64(), **_SPAN})
# A `correlation` of 0 is none. A call that failed, or was captured into a graph, is of the kind "other".
CALLS = pa.schema(
    {"region": NAMES, "thread": pa.int64(), "kind": NAMES, "name": NAMES, "correlation": pa.int64(), **_SPAN}
)
# A kernel's `name` is its label, and a copy's its direction. `region` is null where the call isn't known.
ACTIVITIES = pa.schema(
    {
        "region": NAMES,
        "device": pa.int64(),
        "stream": pa.int64(),
        "kind": NAMES,
        "name": NAMES,
        "correlation": pa.int64(),
        "size_bytes": pa.int64(),
        **_SPAN,
    }
)
_SCHEMAS = {"ranges": RANGES, "calls": CALLS, "activities": ACTIVITIES}
# Calls and activities may have this column too: the text of a `Site`, which is empty where that isn't known.
SITE = "site"


@dataclass(frozen=True)
class Tables:
    ranges: pa.Table
    calls: pa.Table
    activities: pa.Table


def _conforming(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if SITE in table.column_names and schema is not RANGES:
        schema = schema.append(pa.field(SITE, NAMES))
    return table.select(schema.names).cast(schema)


def add(capture: Capture, timeline: Timeline, tables: Tables) -> str:
    """`timeline` comes without an id."""
    timeline = replace(timeline, id=next_id("t", capture.manifest.timelines))
    for name, schema in _SCHEMAS.items():
        capture.write_table(timeline_file(timeline.id, name), _conforming(getattr(tables, name), schema))
    capture.manifest.timelines[timeline.id] = timeline
    return timeline.id


def read(capture: Capture, timeline: str) -> Tables:
    tables = []
    for name, schema in _SCHEMAS.items():
        table = capture.read_table(file := timeline_file(timeline, name))
        try:
            tables.append(_conforming(table, schema))
        except (KeyError, pa.ArrowException) as error:
            raise InputError(f"{file} in {capture.folder} is not a timeline's table of {name}.") from error
    return Tables(*tables)
