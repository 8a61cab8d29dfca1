"""A trace as one table: a row for each stretch that a warp spent in a region's window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from argus.analysis.slices import by_scope
from argus.analysis.subject import SubjectJoin
from argus.model.request import Observation
from argus.model.scopes import OCCURRENCE, TAG
from argus.model.traces import NO_OCCURRENCE, NO_TAG

_NAMES = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("run", "region"), _NAMES),
        **dict.fromkeys(("rank", "device", "stream", "launch", "sm", "cta", "warp"), pa.int64()),
        "role": _NAMES,
        **dict.fromkeys((OCCURRENCE, "start_ns", "end_ns", "cycles"), pa.int64()),
    }
)


def _named(numbers: np.ndarray, names: Sequence[str]) -> pa.Array:
    distinct = list(dict.fromkeys(names))
    return pa.DictionaryArray.from_arrays(np.array(list(map(distinct.index, names)), np.int32)[numbers], distinct)


def events(join: SubjectJoin, observations: Sequence[Observation]) -> Iterator[pa.Table]:
    """For each launch, the slices that any of the observations selects. Times are the GPU's own timer's."""
    subject, launches = join.subject, {launch.index: launch for launch in join.subject.launches}
    for traced in (each for each in join.traced.values() if each.run.collector == "trace" and each.slices.is_in_order):
        paths = [subject.path(site.region) for site in traced.variant.sites]
        for visit in traced.run.visits:
            assert visit.tracing
            columns, launch = traced.slices.stack([visit]).columns, launches[visit.launch]
            keep = np.zeros(len(columns["site"]), bool)
            for observation in (o for o in observations if o.wants_kernel(subject.kernel) and launch.within(o.scope)):
                scope = tuple(d for d in observation.scope if d.name not in launch.coordinates)
                is_wanted = np.array(list(map(observation.wants_region, paths)))
                for _, rows in by_scope(columns, join.build, scope, grouped=False):
                    keep[rows] |= is_wanted[columns["site"][rows]]
            kept = {name: column[keep] for name, column in columns.items()}
            roles = list(map(join.build.role_of, range(launch.shape.warps_per_cta)))
            table = {
                "run": _named(kept["visit"], [traced.run.id]),
                "region": _named(kept["site"], paths),
                "role": _named(kept["warp"], roles),
                OCCURRENCE: pa.array(kept[OCCURRENCE], pa.int64(), mask=kept[OCCURRENCE] == NO_OCCURRENCE),
                **{name: kept[name].astype(np.int64) for name in ("sm", "cta", "warp", "cycles")},
                **{name: kept[name] + visit.tracing.origin_ns for name in ("start_ns", "end_ns")},
                **{name: pa.array(each, mask=each == NO_TAG) for name, each in kept.items() if name.startswith(TAG)},
                **{name: np.full(len(kept["site"]), value) for name, value in launch.coordinates.items()},
            }
            yield pa.table(table).select([*SCHEMA.names, *sorted(table.keys() - SCHEMA.names)])
