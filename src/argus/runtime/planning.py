"""Asks the collectors what they need, and stores the planner's answer in the capture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from argus.capture.store import Capture
from argus.evidence.base import Collector, PreparedKernel, Unavailable, all_collectors
from argus.evidence.reference.collector import Reference
from argus.evidence.requests import asked_groups, inside_kernels, optional_groups
from argus.model.errors import ArgusError
from argus.model.findings import Finding
from argus.model.request import Request
from argus.planner.plan import plan_executions, plan_kernel

Collectors = Sequence[type[Collector]]


def asked(request: Request) -> Collectors:
    groups = asked_groups(request)
    found = (each for each in all_collectors().values() if each.spec.needs_program and each.is_asked(groups))
    return [each for each in found if not (each.measures_launches and request.bounds.is_left_running)]


def usable(capture: Capture, *, has_library: bool) -> Collectors:
    """The collectors that the request asks for, less those whose tools this machine lacks."""
    request, found = capture.manifest.request, []
    for collector in (each for each in asked(request) if has_library or inside_kernels(each.spec.groups)):
        collector.check_request(request)
        try:
            collector.check()
            found.append(collector)
        except ArgusError as error:
            capture.note(Finding("no_tool", "missing", f"no {_groups(collector, request)}: {error}"))
    return found


def _groups(collector: type[Collector], request: Request) -> str:
    return ", ".join(group for group in collector.spec.groups if group in asked_groups(request))


def begin(capture: Capture, collectors: Collectors) -> None:
    """Plans the starts. The kernels of a capture that is resumed keep their runs until they are planned again."""
    manifest, request = capture.manifest, capture.manifest.request
    if collectors and inside_kernels(asked_groups(request)) and not request.bounds.is_left_running:
        collectors = [Reference, *collectors]
    plan = plan_executions([each.spec_for(request) for each in collectors], once=request.once)
    manifest.plan = replace(plan, kernels=manifest.plan.kernels)
    for collector in (each for each in collectors if each.spec.groups and not plan.execution_of(each.spec.name)):
        message = f"no {_groups(collector, request)}: the command would have to run again. --rerun allows that."
        capture.note(Finding("needs_rerun", "missing", message))


def add_kernel(capture: Capture, prepared: PreparedKernel) -> None:
    """Plans a kernel instance's runs, or plans them again, and notes the evidence that can't be had of it."""
    demands, plan = [], capture.manifest.plan
    for collector in all_collectors().values():
        try:
            demands.append(collector.demand(prepared))
        except Unavailable as error:
            capture.note(unavailable(collector, prepared, error))
    plan.kernels[prepared.instance] = plan_kernel(plan, demands)


def for_any_machine(capture: Capture, kernels: Sequence[PreparedKernel]) -> None:
    """Plans kernels that were read from files. The machine that will run them is taken to have every tool."""
    capture.manifest.plan.kernels.clear()
    begin(capture, asked(capture.manifest.request))
    for prepared in kernels:
        add_kernel(capture, prepared)


def unavailable(collector: type[Collector], prepared: PreparedKernel, error: Exception | str) -> Finding:
    groups = collector.answers(prepared)
    instead = " PC samples (`stalls`) show where its time goes." if "time" in groups else ""
    message = f"{prepared.kernel.label}: no {', '.join(groups)}: {str(error).rstrip('.')}.{instead}"
    is_optional = bool(groups) and optional_groups(prepared.request).issuperset(groups)
    return Finding("unavailable", "note" if is_optional else "missing", message, prepared.kernel.label)
