"""Finds the instance that a launch belongs to, and prepares its kernel when that is first seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from argus.binary.kernel_reader import KernelReader
from argus.evidence.base import PreparedKernel, ask
from argus.evidence.compiler.collector import Compiler
from argus.evidence.whatif.deletions import unknown_targets
from argus.model.errors import ArgusError, InputError
from argus.model.findings import Finding
from argus.model.progress import Doing, Progress
from argus.runtime import discovery, preparing
from argus.runtime.assignments import Assignments
from argus.runtime.earlier import Earlier, Identity, identity_of
from argus.runtime.preparing import PreparedBuild
from argus.target import protocol as p


class Instances:
    """`codes` has each build's code, as the program described it."""

    def __init__(self, assignments: Assignments, earlier: Earlier, progress: Progress) -> None:
        self._assignments, self._earlier, self._progress = assignments, earlier, progress
        self._capture = assignments.capture
        self.codes: dict[str, p.Code] = {}
        self._kernels = KernelReader()
        self._builds: dict[str, PreparedBuild | None] = {}
        self._found: dict[Identity, PreparedKernel | None] = {}
        self._paths: list[str] = []

    def of(self, reached: p.Reached, handle: p.LaunchHandle) -> PreparedKernel | None:
        """None if its kernel can't be read, or the request asks nothing of it."""
        self._earlier.check(reached.launch)
        if (identity := identity_of(reached.build, reached.launch)) not in self._found:
            self._found[identity] = self._new(reached, handle)
        return self._found[identity]

    def pop_rank(self, rank: int) -> list[PreparedKernel]:
        """Forgets a rank's instances, so that its later launches make new ones."""
        return list(filter(None, [self._found.pop(key) for key in list(self._found) if key[0] == rank]))

    def _new(self, reached: p.Reached, handle: p.LaunchHandle) -> PreparedKernel | None:
        capture, host, shape = self._capture, reached.launch.path, reached.launch.shape
        if reached.build not in self._builds:
            self._builds[reached.build] = self._prepare(reached, handle)
        if (analysed := self._builds[reached.build]) is None:
            return None
        self._paths += analysed.region_paths(host).values()
        prepared: PreparedKernel | None
        if kept := self._earlier.kept(reached.build, reached.launch):
            prepared = self._assignments.adopt(analysed.kernel_for(capture.manifest.request, kept, host, shape))
            Compiler.add_listings(capture, prepared)
        elif prepared := preparing.add_instance(capture, analysed, host, shape, is_timed=True):
            prepared = self._assignments.adopt(replace(prepared, no_copy=None) if reached.isolated else prepared)
            capture.commit()
        return prepared

    def _prepare(self, reached: p.Reached, handle: p.LaunchHandle) -> PreparedBuild | None:
        name = reached.launch.key.kernel
        self._progress(Doing(f"finding the regions of {name}"))
        try:
            code = self.codes[reached.build] = ask(handle, p.Describe(), p.Code)
            reading = preparing.reading(reached, code, self._capture.manifest.request, self._kernels)
            return self._assignments.builder.get(*reading)
        except InputError:
            raise
        except ArgusError as error:
            self._capture.note(Finding("unreadable", "missing", f"{name} is not measured: {error}", name))
            return None

    def check(self, kernels: Sequence[str], *, is_whole: bool = True) -> None:
        """After a first execution that ran to its end and launched `kernels`: raises if the request matched nothing."""
        capture, analysed = self._capture, list(filter(None, self._builds.values()))
        discovery.check(capture, kernels, self._paths, reached=bool(self._found), is_whole=is_whole)
        for finding in preparing.unused_marks(capture.manifest.request, analysed):
            capture.note(finding)
        for problem in unknown_targets(capture):
            capture.note(Finding("no_target", "missing", problem))
