"""Compiler evidence. It needs no run of the program, so it is stored as soon as a kernel is known."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar

from argus.binary.ptx import same_program
from argus.capture import ledger, listings
from argus.capture.manifest import build_file, source_file
from argus.capture.store import Capture
from argus.collectors import assembly
from argus.collectors.base import Collector, Work
from argus.collectors.stages import Stages
from argus.model.conflicts import CollectorSpec, Demand, Task
from argus.model.findings import Finding
from argus.model.runs import Build, StoredRun
from argus.model.sources import Source
from argus.toolchain.tools import nvdisasm


class Compiler(Collector):
    spec = CollectorSpec("compiler", ("compiler",), needs_program=False, run_cost_s=0.5)
    _background: ClassVar[dict[Capture, tuple[ThreadPoolExecutor, list[Future[list[Finding]]]]]] = {}

    @classmethod
    def demand(cls, work: Work) -> Demand:
        return Demand(cls.spec, (Task("compiler"),) if "compiler" in work.groups else ())

    @classmethod
    def record(cls, capture: Capture, work: Work) -> None:
        if tasks := tuple(task.name for task in cls.demand(work).tasks):
            tools = {"nvdisasm": nvdisasm(work.kernel.cubin.cuda_major).version}
            ledger.add_run(capture, StoredRun("", cls.spec.name, work.subject, tasks, tools=tools))
            build = capture.manifest.builds[capture.manifest.subjects[work.subject].build]
            if not build.listings:
                cls._record_build(capture, work, build)

    @classmethod
    @contextmanager
    def in_background(cls, capture: Capture) -> Iterator[None]:
        """Within it, no program waits for ptxas. It takes one kernel at a time, to leave the other cores alone."""
        pool, futures = cls._background[capture] = ThreadPoolExecutor(1, "argus-ptxas"), []
        try:
            yield
            pool.shutdown()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            del cls._background[capture]
            for future in futures:
                for finding in future.result() if future.done() and not future.cancelled() else ():
                    capture.note(finding)

    @classmethod
    def _record_build(cls, capture: Capture, work: Work, build: Build) -> None:
        ptx, kernel = _own_ptx(capture, work, build), work.kernel
        sources = [Source(path, capture.read(source_file(name)).decode()) for path, name in build.sources.items()]
        stages = Stages(work, build, ptx, sources, is_live=bool(work.assembler))
        for name in work.irs.keys() & stages.lines.keys():
            capture.write(build_file(build.id, f"kernel.{name}"), work.irs[name].encode())
        capture.write_table(build_file(build.id, listings.FILE), listings.to_table(stages.lines))
        capture.manifest.builds[build.id] = replace(build, listings=tuple(stages.lines))
        for name, why in stages.refused.items():
            message = f"the .{name} file beside the cubin is not believed to be this kernel's, and is left out: {why}."
            capture.note(Finding("other_ir", "warning", f"{kernel.label}: {message} Compile again.", kernel.label))

        if capture in cls._background:
            pool, futures = cls._background[capture]
            futures.append(pool.submit(_findings, work, ptx, stages))
        else:
            for finding in _findings(work, ptx, stages):
                capture.note(finding)


def _findings(work: Work, ptx: str | None, stages: Stages) -> list[Finding]:
    assemblers = [work.assembler] if work.assembler else assembly.likely_assemblers(ptx or "")
    said, label = assembly.remarks(work.kernel, ptx, assemblers) if ptx else None, work.kernel.label
    found = list(assembly.findings(work, stages.lines.get("ptx", ()), stages.lines["sass"], said or ()))
    if said is None and ptx and work.assembler:
        message = "assembling its PTX again didn't give the same code, so ptxas's warnings aren't known."
        found.append(Finding("not_reassembled", "note", f"{label}: {message}", label))
    return found


def _own_ptx(capture: Capture, work: Work, build: Build) -> str | None:
    """The stored PTX, unless it is a file that ownership didn't believe, or couldn't check."""
    if not build.has_ptx:
        return None
    text, embedded = (
        capture.read(build_file(build.id, ledger.PTX)).decode(),
        work.kernel.cubin.data(".nv_debug_ptx_txt"),
    )
    names = (work.kernel.name, work.kernel.label)
    is_refused = any(finding.kind == "no_ptx" and finding.kernel in names for finding in capture.manifest.findings)
    return text if work.assembler or (embedded and not is_refused and same_program(text, embedded)) else None
