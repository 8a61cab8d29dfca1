"""The table of a summary: a row for each place and signal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from argus.capture.store import Capture
from argus.model.summaries import Place, Summary

Totals = Mapping[tuple[Place, str], int]
_PLACE = dict.fromkeys(("host", "kernel", "inner"), pa.string())
_PLACE |= dict.fromkeys(("device", "sm", "cta", "warp"), pa.int64())
SCHEMA = pa.schema({**_PLACE, "signal": pa.string(), "value": pa.int64()})


def _file(summary: str) -> str:
    return f"runs/{summary}/totals.parquet"


def add(capture: Capture, summary: Summary, totals: Totals) -> None:
    """`summary` comes without an id."""
    summary = replace(summary, id=f"p{len(capture.manifest.summaries) + 1}")
    columns = {name: [getattr(place, name) for place, _ in totals] for name in _PLACE}
    columns |= {"signal": [signal for _, signal in totals], "value": list(totals.values())}
    capture.write_table(_file(summary.id), pa.table(columns, SCHEMA))
    capture.manifest.summaries[summary.id] = summary


def read(capture: Capture, summary: str) -> Iterator[tuple[Place, str, int]]:
    for batch in capture.read_table(_file(summary)).select(SCHEMA.names).to_batches(1 << 14):
        for *place, signal, value in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield Place(*place), signal, value
