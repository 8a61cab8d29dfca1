"""The changes that a job makes to its capture. They reach the disk's manifest at the next commit."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from msgspec import structs

from argus.binary.kernel import Kernel
from argus.capture import instructions
from argus.capture.manifest import build_file, next_id, result_file, source_file, windows_file
from argus.capture.store import Capture
from argus.languages.base import Ownership
from argus.model.launches import Launch, Shape
from argus.model.runs import Build, KernelInstance, LaunchResult, StoredRun
from argus.model.scopes import ALL_WARPS
from argus.model.sources import Source

CUBIN, PTX = "kernel.cubin", "kernel.ptx"


def build_of(build: str, kernel: Kernel, ownership: Ownership, warp_roles: tuple[str, ...], *, has_ptx: bool) -> Build:
    sources = {source.path: source.content_hash for source in ownership.sources}
    code = kernel.label, kernel.code_hash, kernel.cubin.sm, kernel.registers
    return Build(build, *code, tuple(ownership.regions), sources, has_ptx, warp_roles, kernel.name)


def add_listed(capture: Capture, build: Build, listing: pa.Table, sources: Sequence[Source]) -> None:
    """Adds a build without its cubin, which reports don't need."""
    capture.write_table(build_file(build.id, instructions.FILE), listing)
    for source in sources:
        capture.write(source_file(source.content_hash), source.text.encode())
    capture.manifest.builds[build.id] = build


def add_build(
    capture: Capture,
    build: str,
    kernel: Kernel,
    ptx: str | None,
    ownership: Ownership,
    rows: Sequence[instructions.Listed],
    *,
    warp_roles: tuple[str, ...] = (),
) -> None:
    capture.write(build_file(build, CUBIN), kernel.cubin.image)
    if ptx is not None:
        capture.write(build_file(build, PTX), ptx.encode())
    described = build_of(build, kernel, ownership, warp_roles, has_ptx=ptx is not None)
    add_listed(capture, described, instructions.to_table(rows), ownership.sources)
    for finding in ownership.findings:
        capture.note(finding)


def add_empty_build(capture: Capture, symbol: str, label: str, sm: int, registers: int = 0) -> Build:
    """For a kernel whose code isn't known."""
    name = hashlib.sha256(f"{symbol or label}:{sm}:{registers}".encode()).hexdigest()[:16]
    build = Build(name, label, "", sm, registers, (), {}, False, (ALL_WARPS,), symbol)
    add_listed(capture, build, instructions.to_table([]), ())
    return build


def add_instance(capture: Capture, build: str, host: str, shape: Shape | None) -> str:
    instances = capture.manifest.instances
    instance = KernelInstance(next_id("s", instances), build, capture.manifest.builds[build].kernel, host, shape)
    instances[instance.id] = instance
    return instance.id


def drop_instance(capture: Capture, instance: str) -> None:
    """Forgets a kernel instance that has no launch left."""
    manifest = capture.manifest
    dropped = manifest.instances.pop(instance)
    manifest.plan.kernels.pop(instance, None)
    manifest.runs = {name: run for name, run in manifest.runs.items() if run.instance != instance}
    if not any(other.kernel == dropped.kernel for other in manifest.instances.values()):
        manifest.findings[:] = [finding for finding in manifest.findings if finding.kernel != dropped.kernel]


def remove_instance(capture: Capture, instance: str) -> None:
    """Forgets a kernel instance, and removes its runs' tables."""
    runs = [run.id for run in capture.manifest.runs.values() if run.instance == instance]
    drop_instance(capture, instance)
    capture.commit()
    for run in runs:
        capture.remove_run(run)


def add_launch(capture: Capture, instance: str, launch: Launch) -> None:
    instances = capture.manifest.instances
    instances[instance] = replace(instances[instance], launches=(*instances[instance].launches, launch))


def drop_launch(capture: Capture, instance: str, launch: Launch) -> None:
    """Forgets a launch, except in superseded runs, which keep it as the reason why they are."""
    manifest = capture.manifest
    kept = tuple(other for other in manifest.instances[instance].launches if other != launch)
    manifest.instances[instance] = replace(manifest.instances[instance], launches=kept)
    runs = [run for run in manifest.runs.values() if run.instance == instance and not run.superseded]
    for run in runs:
        manifest.runs[run.id] = structs.replace(run, results=tuple(v for v in run.results if v.launch != launch.index))
    capture.commit()
    for run in runs:
        capture.remove(result_file(run.id, launch.index))


def add_run(capture: Capture, run: StoredRun) -> str:
    """`run` comes without an id."""
    runs = capture.manifest.runs
    run = structs.replace(run, id=f"r{int(next(reversed(runs), 'r0')[1:]) + 1}")
    runs[run.id] = run
    return run.id


def add_result(capture: Capture, run: str, result: LaunchResult, table: pa.Table | None = None) -> None:
    if table is not None:
        capture.write_table(result_file(run, result.launch), table)
    runs = capture.manifest.runs
    runs[run] = structs.replace(runs[run], results=(*runs[run].results, result))


def add_windows(capture: Capture, run: str, windows: Sequence[Sequence[str]]) -> None:
    """Stores the windows of a run in which they aren't the listing's."""
    capture.write_table(windows_file(run), pa.table({"windows": pa.array(windows, pa.list_(pa.string()))}))


def supersede(capture: Capture, run: str) -> None:
    capture.manifest.runs[run] = structs.replace(capture.manifest.runs[run], superseded=True)
