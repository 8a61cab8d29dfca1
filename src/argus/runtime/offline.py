"""Kernels from files: what can be known and planned without running anything."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from argus.binary.elf import Cubin
from argus.binary.kernel import Kernel, kernels_named
from argus.capture import ledger
from argus.capture.manifest import Manifest, build_file
from argus.capture.store import Capture
from argus.evidence.base import PreparedKernel
from argus.evidence.whatif.deletions import unknown_targets
from argus.languages import programs
from argus.languages.base import Inputs, Ownership
from argus.languages.registry import language_of
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.model.request import Request
from argus.runtime.preparing import (
    PreparedBuild,
    add_instance,
    assumed_shape,
    check_names,
    check_roles,
    prepare,
    unused_marks,
)
from argus.variants import windows


def read_cubin(
    path: Path, request: Request, folders: Sequence[Path] = (), architecture: str | None = None
) -> tuple[Capture, list[PreparedKernel]]:
    """A capture in memory: of a cubin with the `.ptx` beside it, or of an executable, library or object file."""
    names_kernels = all(observation.kernels for observation in request.observations) and request.observations
    program = programs.read(path, request.wants_kernel if names_kernels else None, architecture)
    beside = programs.beside(path) if program.is_cubin else {}
    ptx = beside.pop("ptx", None)
    builds: list[PreparedBuild] = []
    seen = Counter[str]()
    for kernel, embedded in program.kernels:
        # Each source file may have a static kernel of the same name.
        build = hashlib.sha256((kernel.name + "+" * seen[kernel.name]).encode()).hexdigest()[:16]
        seen[kernel.name] += 1
        near = [*folders, path.parent]
        own = language_of(kernel, Inputs(folders=near)).ptx_from_file(kernel, ptx) if ptx else embedded
        builds.append(prepare(build, kernel, own, request, folders=near, irs=beside))
    capture, found = capture_of(builds, request, program.names, program.findings)
    return capture, [_as_launched(path, prepared) for prepared in found]


def capture_of(
    builds: Sequence[PreparedBuild], request: Request, kernels: Sequence[str], findings: Sequence[Finding] = ()
) -> tuple[Capture, list[PreparedKernel]]:
    """A capture in memory of kernels that weren't run. `kernels` are all the names that the request could match."""
    capture = Capture.create(None, Manifest(request=request, finished=True))
    paths = [region for each in builds for region in each.region_paths("").values()]
    capture.manifest.findings += check_names(request, kernels, paths)
    found = [add_instance(capture, each, "", None) for each in builds]
    check_roles(request, capture)
    _check_targets(capture)
    capture.manifest.findings += [*findings, *unused_marks(request, builds)]
    return capture, [prepared for prepared in found if prepared]


def _check_targets(capture: Capture) -> None:
    if problems := list(unknown_targets(capture)):
        raise InputError(" ".join(problems))


def _as_launched(path: Path, prepared: PreparedKernel) -> PreparedKernel:
    """What a run of its program would know of the kernel."""
    language = language_of(prepared.kernel, Inputs(loaded=prepared.sources))
    shape = replace(assumed_shape(prepared.kernel), shared_bytes=language.shared_bytes(path))
    return replace(prepared, shape=shape, has_ptx=prepared.has_ptx and language.tells_assembler)


def _stored_kernels(capture: Capture) -> dict[str, Kernel]:
    """Each build's kernel. A build holds the whole cubin of its module, which is disassembled once."""
    symbols: dict[bytes, dict[str, str]] = {}
    for instance in capture.manifest.probed:
        image = capture.read(build_file(instance.build, ledger.CUBIN))
        symbols.setdefault(image, {})[instance.build] = (
            capture.manifest.builds[instance.build].symbol or instance.kernel
        )
    found: dict[str, Kernel] = {}
    for image, names in symbols.items():
        found |= zip(names, kernels_named(Cubin(image), list(names.values())), strict=True)
    return found


def _stored_builds(capture: Capture) -> dict[str, PreparedBuild]:
    found = {}
    for name, kernel in _stored_kernels(capture).items():
        owners, build = tuple(row.owner for row in capture.listing(name)), capture.manifest.builds[name]
        ownership = Ownership(owners, build.regions, (), ())
        ptx = capture.read(build_file(name, ledger.PTX)).decode() if build.has_ptx else None
        found[name] = PreparedBuild(name, kernel, ptx, ownership, windows.choose(kernel, owners))
    return found


def read_stored(capture: Capture, request: Request) -> Capture:
    """A new capture in memory of a stored one's code, for evidence that needs nothing else."""
    builds = list(_stored_builds(capture).values())
    return capture_of(builds, request, [each.kernel.label for each in builds])[0]


def prepared_kernels(capture: Capture, request: Request) -> list[PreparedKernel]:
    """A stored capture's instances, for planning another request, which replaces the capture's own in memory."""
    capture.manifest.request = request
    found = []
    paths: list[str] = []
    stored = _stored_builds(capture)
    for instance in capture.manifest.probed:
        analysed = stored[instance.build]
        paths += analysed.region_paths(instance.host).values()
        shape = instance.shape or assumed_shape(analysed.kernel)
        found.append(analysed.kernel_for(request, instance.id, instance.host, shape))
    kernels = [instance.kernel for instance in capture.manifest.probed]
    capture.manifest.findings[:] = check_names(request, kernels, paths)
    check_roles(request, capture)
    _check_targets(capture)
    return [prepared for prepared in found if prepared.groups]
