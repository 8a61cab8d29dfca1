"""What a manifest must say of itself, beyond the types of its fields."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import is_dataclass

import msgspec

from argus.capture.manifest import Manifest
from argus.model import metrics
from argus.model.launches import Shape
from argus.model.runs import KernelInstance, LaunchResult, StoredRun, Variant

# CUDA's own limits.
_GRID = ((1 << 31) - 1, 65535, 65535)
_THREADS = 1024
# Linux's own.
_COMMAND_BYTES = 6 << 20
_MOST = 1 << 63
# Fields that may use all of 64 bits, or are floats of any size.
_DIGESTS = ("digests", "clean_digests", "before", "after", "facts")


def _absent(what: str) -> str:
    return f"it refers to {what}, and doesn't describe it"


def problems(manifest: Manifest) -> Iterator[str]:
    """The manifest's contradictions. Only the first counts, since the later checks rely on the earlier ones."""
    if sum(map(len, manifest.command)) > _COMMAND_BYTES:
        yield f"its command has over {_COMMAND_BYTES >> 20} MiB, which no system runs"
    for table in (manifest.builds, manifest.instances, manifest.timelines, manifest.summaries):
        yield from (f'it lists "{each.id}" as "{name}"' for name, each in table.items() if each.id != name)
    for name, number in _numbers((manifest.builds, manifest.instances, manifest.runs, manifest.timelines)):
        if abs(number) > _MOST and name not in _DIGESTS:
            yield f'"{name}" is {number}, which nothing can count'
    for instance in manifest.instances.values():
        if instance.build not in manifest.builds:
            yield _absent(instance.build)
        yield from _of_instance(instance)
    for name, run in manifest.runs.items():
        if run.id != name and run.id in manifest.runs:  # any other id costs only that run's tables
            yield f'it lists "{run.id}" as "{name}"'
        if run.instance not in manifest.instances:
            yield _absent(run.instance)
        yield from _of_run(run, manifest.instances[run.instance])
    with_exits = {run.instance for run in manifest.runs.values() if run.exits}
    for run in (run for run in manifest.runs.values() if run.instance in with_exits and not run.exits):
        if any(result.facts.get(metrics.DURATION, 1) <= 0 for result in run.results):
            yield f"a launch in run {run.id} took no time"


def _is_possible(shape: Shape) -> bool:
    is_grid = all(0 <= size <= most for size, most in zip(shape.grid, _GRID, strict=True))
    return is_grid and min(shape.block) >= 0 and shape.warps_per_cta * 32 <= _THREADS


def _of_instance(instance: KernelInstance) -> Iterator[str]:
    for shape in filter(None, (instance.shape, *(launch.shape for launch in instance.launches))):
        if not _is_possible(shape):
            yield f"{instance.id} has a grid of {shape.grid} and blocks of {shape.block}, which no launch can have"


def _of_run(run: StoredRun, instance: KernelInstance) -> Iterator[str]:
    variant, launches = run.variant, {launch.index for launch in instance.launches}
    if variant and not variant.columns:
        yield f"run {run.id} has no windows"
    for result in run.results:
        where = f"launch {result.launch} in run {run.id}"
        if result.launch not in launches and not run.superseded:
            yield _absent(f"launch {result.launch} of {instance.kernel}")
        if not _has_whole_digests(result):
            yield f"the replays of {where} have digests of different memory"
        if variant and variant.points and not (result.tracing and result.tracing.frequency_mhz >= 0):
            yield f"the trace of {where} is not described"
        if variant and not _has_whole_totals(result, variant):
            yield f"the totals of {where} are not those of the run's windows"


def _has_whole_digests(result: LaunchResult) -> bool:
    if result.unchecked or not result.allocations:
        return True
    counts = {len(digests) for digests in (*result.clean_digests, *result.digests)}
    return len(counts) <= 1 and bool(result.clean_digests or not result.digests)


def _has_whole_totals(result: LaunchResult, variant: Variant) -> bool:
    """Probes pad their record, and a trace doesn't."""
    counts, windows = {len(totals) for totals in result.totals}, len(variant.columns)
    return len(counts) <= 1 and all(count == windows if variant.points else count >= windows for count in counts)


def _numbers(value: object, name: str = "") -> Iterator[tuple[str, float]]:
    """Every number in a part of the manifest, with its field's name."""
    if isinstance(value, int | float):
        yield name, value
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _numbers(each, name)
    elif isinstance(value, msgspec.Struct):
        for field in value.__struct_fields__:
            yield from _numbers(getattr(value, field), field)
    elif is_dataclass(value):
        for field, each in vars(value).items():
            yield from _numbers(each, field)
