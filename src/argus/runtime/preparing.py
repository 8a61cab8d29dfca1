"""From a compiled kernel to the work that collectors are given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from argus.binary import sharing
from argus.binary.kernel import Kernel
from argus.binary.kernel_reader import KernelReader
from argus.binary.roles import Roles
from argus.capture import instructions, ledger
from argus.capture.store import Capture
from argus.evidence.base import PreparedKernel
from argus.evidence.compiler.collector import Compiler
from argus.evidence.requests import explicit, inside_kernels, named_groups
from argus.evidence.trace import TRACED_GROUPS
from argus.evidence.whatif.deletions import Deletions
from argus.languages import structural
from argus.languages.base import Ownership
from argus.languages.ownership import resolve
from argus.languages.roles import resolve as resolve_roles
from argus.model.errors import InputError, suggestion
from argus.model.findings import Finding
from argus.model.launches import Shape
from argus.model.regions import AMBIGUOUS, UNMARKED, matches
from argus.model.request import Request
from argus.model.scopes import role_in
from argus.model.sources import Source
from argus.target.protocol import Code, Reached
from argus.variants import divergence, windows
from argus.variants.windows import Windows


@dataclass(frozen=True)
class PreparedBuild:
    """A build whose instructions have their owners and windows."""

    build: str
    kernel: Kernel
    ptx: str | None
    ownership: Ownership
    windows: Windows
    irs: Mapping[str, str] = field(default_factory=dict)
    assembler: tuple[str, ...] = ()

    @cached_property
    def roles(self) -> Roles:
        is_own = not any(finding.kind == "no_ptx" for finding in self.ownership.findings)
        return resolve_roles(self.kernel, self.ptx if is_own else None, self.ownership.sources)

    def region_paths(self, host: str) -> dict[str, str]:
        regions, owners = self.ownership.regions, self.ownership.owners
        names = [*(region.path for region in regions), *sorted({owner.region for owner in owners}), UNMARKED]
        return {name: "/".join(filter(None, (host, self.kernel.label, name))) for name in names}

    def kernel_for(self, request: Request, instance: str, host: str, shape: Shape) -> PreparedKernel:
        asking = [each for each in explicit(request.observations) if each.wants_kernel(self.kernel.label)]
        wanted = {
            region: inside_kernels(named_groups(*(each for each in asking if each.wants_region(path))))
            for region, path in self.region_paths(host).items()
        }
        code = self.kernel, self.ownership.owners, self.windows
        prepared = PreparedKernel(
            instance, *code, shape, wanted, sharing.why_not_copied(self.kernel), request, self.ptx is not None
        )
        return replace(
            prepared, irs=self.irs, assembler=self.assembler, sources=self.ownership.sources, build=self.build
        )


def prepare(
    build: str,
    kernel: Kernel,
    ptx: str | None,
    request: Request,
    *,
    loaded: Sequence[Source] = (),
    folders: Sequence[Path] = (),
    irs: Mapping[str, str] | None = None,
    assembler: tuple[str, ...] = (),
) -> PreparedBuild:
    ownership = resolve(kernel, ptx, request.marks, loaded, folders, irs)
    chosen = windows.choose(kernel, ownership.owners)
    return PreparedBuild(build, kernel, ptx, ownership, chosen, irs or {}, assembler)


def from_code(build: str, kernel: Kernel, code: Code, request: Request) -> PreparedBuild:
    """Prepares a kernel that a running program described."""
    analysed = prepare(
        build,
        kernel,
        code.ptx,
        request,
        loaded=code.sources,
        irs=code.irs,
        assembler=code.assembler,
    )
    return as_closed(analysed) if code.is_closed else analysed


def _read(reached: Reached, code: Code, request: Request, kernels: KernelReader) -> PreparedBuild:
    kernel = kernels.read(code.cubin, reached.symbol or reached.launch.key.kernel)
    return from_code(reached.build, kernel, code, request)


def reading(
    reached: Reached, code: Code, request: Request, kernels: KernelReader
) -> tuple[Hashable, Callable[[], PreparedBuild]]:
    """What a `BuildPool` needs to prepare a launch's kernel."""
    return (reached.build, request.marks), partial(_read, reached, code, request, kernels)


def as_closed(analysed: PreparedBuild) -> PreparedBuild:
    """A library's kernel lacks line information through no fault of the user's."""
    label, ownership = analysed.kernel.label, analysed.ownership
    note = Finding("closed", "note", f"{label} is a library's closed kernel. {structural.INSTEAD}", label)
    findings = tuple(note if finding.kind == "no_line_info" else finding for finding in ownership.findings)
    return replace(analysed, ownership=replace(ownership, findings=findings))


def add_instance(
    capture: Capture, analysed: PreparedBuild, host: str, shape: Shape | None, *, is_timed: bool = False
) -> PreparedKernel | None:
    """Stores a kernel instance with its compiler evidence, unless the request asks nothing of it."""
    prepared = analysed.kernel_for(capture.manifest.request, "", host, shape or assumed_shape(analysed.kernel))
    if not prepared.groups:
        return None
    if analysed.build not in capture.manifest.builds:
        rows = instructions.listing(analysed.kernel, analysed.ownership.owners, analysed.windows, analysed.roles)
        ledger.add_build(
            capture,
            analysed.build,
            analysed.kernel,
            analysed.ptx,
            analysed.ownership,
            rows,
            warp_roles=analysed.roles.warps,
        )
    prepared = replace(prepared, instance=ledger.add_instance(capture, analysed.build, host, shape))
    if not prepared.groups.isdisjoint((*TRACED_GROUPS, "waits")):
        for finding in divergence.findings(prepared.kernel, prepared.windows, prepared.shape):
            capture.note(finding)
    Compiler.record(capture, prepared)
    Deletions.begin(capture, prepared, is_timed=is_timed)
    return prepared


def assumed_shape(kernel: Kernel) -> Shape:
    """A shape for a kernel that wasn't seen launched. Without shared memory, registers limit occupancy the most."""
    return Shape((1, 1, 1), kernel.block or (256, 1, 1))


NO_MATCH = "no_match"


def check_names(request: Request, kernels: Sequence[str], paths: Sequence[str]) -> list[Finding]:
    """The kernels and regions that the request names and the program doesn't have. Raises if that leaves nothing."""
    names = {part for path in paths for part in path.split("/")} - {UNMARKED, AMBIGUOUS}
    problems, selects = [], False
    for each in request.observations:
        no_kernel = [glob for glob in each.kernels if not any(matches(name, glob) for name in kernels)]
        no_region = [glob for glob in each.regions if not any(matches(path, glob) for path in paths)]
        problems += [f'no kernel matches "{glob}". {suggestion(glob, kernels)}' for glob in no_kernel]
        problems += [f'no region matches "{g}". {suggestion(g, paths if "/" in g else names)}' for g in no_region]
        selects |= not any(0 < len(a) == len(b) for a, b in ((no_kernel, each.kernels), (no_region, each.regions)))
    if problems and not selects:
        raise InputError(" ".join(dict.fromkeys(problems)))
    return [Finding(NO_MATCH, "missing", problem) for problem in dict.fromkeys(problems)]


def check_roles(request: Request, capture: Capture) -> None:
    """Raises for a role that the request names and the capture's kernels don't have."""
    for observation in request.observations:
        if role_in(observation.scope) and (
            problem := observation.absent_role(map(capture.build, capture.manifest.builds))
        ):
            raise InputError(problem)


def unused_marks(request: Request, analysed: Sequence[PreparedBuild]) -> list[Finding]:
    names = {name for each in analysed for region in each.ownership.regions for name in region.path.split("/")}
    return [
        Finding(
            "mark_unused",
            "missing",
            f"--mark {mark.name}: {Path(mark.path).name}:{mark.first_line}-{mark.last_line} is in no measured kernel. "
            "Mark lines of a kernel, or of a helper that it calls, in the file that was compiled.",
        )
        for mark in request.marks
        if mark.name not in names
    ]
