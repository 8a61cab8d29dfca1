"""Requests that select and regroup what a stored capture holds."""

from __future__ import annotations

from dataclasses import replace

from argus.capture.store import Capture
from argus.model.regions import AMBIGUOUS, UNMARKED
from argus.model.request import Request
from argus.runtime.preparing import check_names, check_roles


def check_view(capture: Capture, view: Request) -> Request:
    """Checks a request against a stored capture. Where it names no signals, it means those that were collected."""
    manifest = capture.manifest
    regions = {
        build.id: [UNMARKED, AMBIGUOUS, *(region.path for region in build.regions)]
        for build in manifest.builds.values()
    }
    paths = [subject.path(region) for subject in manifest.subjects.values() for region in regions[subject.build]]
    check_names(view, [subject.kernel for subject in manifest.subjects.values()], paths)
    check_roles(view, capture)
    collected = manifest.request.groups
    observations = [e for o in view.observations for e in o.explicit(collected)]
    return replace(view, observations=tuple(observations))
