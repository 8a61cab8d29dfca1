"""Requests that select and regroup what a stored capture holds."""

from __future__ import annotations

import operator
from dataclasses import replace

from argus.analysis.gaps import explicit_in, paths_of
from argus.capture import timelines
from argus.capture.store import Capture
from argus.capture.timelines import SITE
from argus.evidence.requests import asked_groups
from argus.evidence.summaries import summary_names
from argus.evidence.timeline.facts import path_of
from argus.model.errors import InputError
from argus.model.regions import AMBIGUOUS, UNMARKED
from argus.model.request import Request
from argus.model.sites import Site
from argus.runtime.preparing import NO_MATCH, check_names, check_roles


def timeline_names(capture: Capture) -> tuple[list[str], list[str]]:
    """The kernels and the region paths of a capture's timelines. The join reports those that are damaged."""
    places: set[tuple[str | None, str | None]] = set()
    for timeline in capture.manifest.timelines:
        try:
            tables = timelines.read(capture, timeline)
        except InputError:
            continue
        places.add((UNMARKED, None))
        for table in (tables.ranges, tables.calls):
            places |= {(host, None) for host in table["region"].unique().to_pylist()}
        keys = ["region", "kind", "name"]
        distinct = tables.activities.select(keys).unify_dictionaries().group_by(keys, use_threads=False).aggregate([])
        places |= {(row["region"], row["name"] if row["kind"] == "kernel" else None) for row in distinct.to_pylist()}
        if SITE in tables.activities.column_names:
            sites = map(Site.parse, filter(None, tables.activities[SITE].unique().to_pylist()))
            places |= {(site.merged.path, None) for site in sites}
    paths = {path_of(AMBIGUOUS if host is None else host, kernel) for host, kernel in places}
    return sorted({kernel for _, kernel in places if kernel}), sorted(paths)


def kernels_of(capture: Capture) -> list[str]:
    instances = capture.manifest.instances.values()
    return [*timeline_names(capture)[0], *summary_names(capture)[0], *(instance.kernel for instance in instances)]


def check_view(capture: Capture, view: Request) -> Request:
    """Checks a request against a stored capture. Where it names no signals, it means those that were collected."""
    manifest, instances = capture.manifest, capture.manifest.instances.values()
    kernels, paths = map(operator.add, timeline_names(capture), summary_names(capture))
    kernels += [instance.kernel for instance in instances]
    paths += [path for instance in instances for path in paths_of(capture, instance)]
    # The view's globs take the place of those that the capture was made with.
    manifest.findings[:] = [each for each in manifest.findings if each.kind != NO_MATCH]
    manifest.findings += check_names(view, kernels, paths)
    check_roles(view, capture)
    observations = [e for o in view.observations for e in explicit_in(capture, o, asked_groups(manifest.request))]
    return replace(view, observations=tuple(observations))
