"""A candidate's evidence and digest. Probes run only here, after its timing is settled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from argus.analysis.join import join
from argus.capture.manifest import Manifest
from argus.capture.store import Capture
from argus.evidence import whatif
from argus.evidence.compiler import COMPILER
from argus.evidence.requests import explicit, observe
from argus.model.errors import ArgusError
from argus.model.findings import Finding
from argus.model.regions import UNMARKED
from argus.model.request import Request
from argus.reports import brief
from argus.runtime import own
from argus.runtime.job import run_function
from argus.target.protocol import MOST_ROUNDS
from argus.tuning.search.evidence import of_capture
from argus.tuning.search.results import DEFAULT_SIGNALS, Candidate, Evidence

# The rules need rough shares, so all regions go in one run, and few rounds do.
_MAX_OVERHEAD, _ROUNDS_FOR_THE_RULES = 0.25, 7
_LAST_LINE = "The times that rank candidates are of the unprobed kernel."

Step = Callable[[], object]
Turn = Callable[[], AbstractContextManager[None]]


def _request(signals: tuple[str, ...], what_ifs: tuple[str, ...] = ()) -> Request:
    request = Request(tuple(explicit([observe(signals=signals)], DEFAULT_SIGNALS)), (), _MAX_OVERHEAD)
    return whatif.asking(request, what_ifs)


class Profile:
    """Of one candidate, with a `process` if its inputs are on a GPU. If it ends `is_spoilt`, so must this process."""

    def __init__(self, candidate: Candidate, process: own.OwnProcess | None) -> None:
        self._candidate, self._process, self.is_spoilt = candidate, process, False
        self._launches = own.Launches(process.read_ahead if process else lambda *_: None)

    def getting_ready(self) -> AbstractContextManager[None]:
        """The kernels that are launched within it are disassembled meanwhile, and while the candidate is timed."""
        return self._launches.watching() if self._process else contextlib.nullcontext()

    @property
    def getting_ready_s(self) -> float:
        return self._launches.spent_s

    def _for_the_rules(self, process: own.OwnProcess) -> Request:
        """They read no compiler's listings, and of what-ifs only the times without each region."""
        signals, targets = self._candidate.signals, self._candidate.what_ifs
        request = _request(tuple(each for each in signals if each not in (COMPILER, whatif.WHAT_IF)) or signals)
        if whatif.WHAT_IF not in signals and not targets:
            return request
        builds = (process.build_of(*stop) for stop in self._launches.first.values())
        targets = targets or tuple(name for build in builds for name in build.windows.names if name != UNMARKED)
        times_alone = replace(observe(signals=whatif.WHAT_IF), is_optional=True)
        return replace(request, observations=(*request.observations, times_alone), what_ifs=(*dict.fromkeys(targets),))

    def _here(self, process: own.OwnProcess, request: Request, step: Step, turn: Turn) -> Capture | None:
        """None if its launches need a job that copies them."""
        wants_digest = self._candidate.wants_digest
        try:
            capture = Capture.create(None, Manifest(request=request if wants_digest else self._for_the_rules(process)))
            job = own.OwnJob(process, capture, MOST_ROUNDS if wants_digest else _ROUNDS_FOR_THE_RULES)
            job.prepare(self._launches.first.values())
        except ArgusError:
            return None
        try:
            with turn():
                job.run(step)
        except own.Unsuited:
            return None
        except own.Spoilt as error:
            self.is_spoilt = capture.manifest.finished = True  # nothing can resume it
            capture.note(Finding("stopped", "missing", str(error)))
        return capture

    def measured(self, step: Step, turn: Turn) -> Capture | None:
        if not self._process:
            return None
        request = _request(self._candidate.signals, self._candidate.what_ifs)
        is_here = self._launches.first and own.can_serve(request)
        if is_here and (capture := self._here(self._process, request, step, turn)):
            return capture
        with contextlib.closing(Capture.create(None, Manifest(request=request))) as capture, turn():
            run_function(capture, step, progress=lambda _: None)
        return capture

    def take(self, step: Step, turn: Turn) -> tuple[Evidence | None, str]:
        """It uses the GPU only within a `turn`. Where evidence is lacking there is always a digest, which says why."""
        if not (capture := self.measured(step, turn)):
            return None, "No evidence: the inputs aren't on a GPU."
        # The kernels that weren't reached may be the longest.
        lacks_kernels = self.is_spoilt and not all(each.launches for each in capture.manifest.probed)
        evidence = None if lacks_kernels else of_capture(capture)
        has_shares = evidence and any(window.share for window in evidence.windows)
        is_read = self._candidate.wants_digest or self.is_spoilt or not has_shares
        return evidence, brief.digest(join(capture), _LAST_LINE) if is_read else ""
