"""Argus's side of the conversation with the agent: discovers subjects, and hands their launches to collectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from argus.binary.elf import Cubin
from argus.binary.kernel import kernel_named
from argus.capture import ledger
from argus.capture.manifest import Coverage
from argus.capture.store import Capture
from argus.collectors.base import Collector, NoTotals, Progress, Taken, Unavailable, Work, ask
from argus.model.errors import ArgusError, InputError
from argus.model.findings import Finding
from argus.model.launches import Launch, LaunchKey
from argus.runtime import preparing
from argus.runtime.preparing import Prepared
from argus.target import protocol as p


class Session:
    """The first start discovers and selects. Later ones measure the launches that it selected."""

    def __init__(self, capture: Capture, progress: Progress) -> None:
        self.capture, self._progress = capture, progress
        self.works: dict[str, Work] = {}
        self._collectors: Sequence[Collector] = ()
        self._able: dict[str, set[type[Collector]]] = {}
        self._prepared: dict[str, Prepared | None] = {}
        self._subjects: dict[object, Work | None] = {}
        self._warm_ups: dict[str, Launch] = {}
        self._kernels: list[str] = []
        self._paths: list[str] = []
        self._expected: dict[LaunchKey, tuple[Work, Launch]] | None = None
        self._shared_out: set[str] = set()
        self._recompiled: set[LaunchKey] = set()

    def has_work_for(self, collector: type[Collector]) -> bool:
        return any(collector in able for able in self._able.values())

    def begin(self, collectors: Sequence[Collector], *, discovering: bool) -> p.Settings:
        manifest, kinds = self.capture.manifest, {type(collector) for collector in collectors}
        self._collectors = collectors
        if discovering:
            return p.Settings(manifest.request.observations)
        self._expected = {
            launch.key: (work, launch)
            for work in self.works.values()
            if kinds & self._able[work.subject]
            for launch in manifest.subjects[work.subject].launches
        }
        return p.Settings(manifest.request.observations, tuple(self._expected), manifest.tuning)

    def send(self, event: p.Event, site: p.Site | None = None) -> None:
        manifest, discovering = self.capture.manifest, self._expected is None
        match event:
            case p.Seen(kernel):
                self._kernels.append(kernel)
            case p.Tuned(problem, choice):
                manifest.tuning.setdefault(problem, choice)
            case p.Broken(reason):
                self.capture.note(Finding("agent_failed", "missing", f"launches could not be watched: {reason}"))
            case p.Ended() if discovering:
                self._ended(event)
            case p.Reached():
                assert site
                found = self._discovered(event, site) if discovering else self._matched(event)
                if found:
                    self._measure(*found, site)

    def _ended(self, ended: p.Ended) -> None:
        coverage = self.capture.manifest.coverage
        for kernel, counts in ended.coverage.items():
            coverage[kernel] = Coverage(**(Counter(asdict(counts)) + Counter(asdict(coverage.get(kernel, Coverage())))))
        for name in ended.open_regions:
            message = f'unbalanced markers: host region "{name}" never ended. Add argus.end("{name}").'
            self.capture.note(Finding("unbalanced", "warning", message))

    def _discovered(self, reached: p.Reached, site: p.Site) -> tuple[Work, p.Reached] | None:
        launch, key = reached.launch, reached.launch.key
        identity = (reached.build, key.rank, key.device, key.host, launch.shape)
        if identity not in self._subjects:
            self._subjects[identity] = self._new_subject(reached, site)
        if (work := self._subjects[identity]) is None:
            return None
        if any(other.index == launch.index for other in self.capture.manifest.subjects[work.subject].launches):
            message = (
                f"{key.kernel}: several processes launch it with one rank, and only the first is measured. "
                "Set RANK in each."
            )
            self.capture.note(Finding("same_rank", "warning", message, key.kernel))
            return None
        if warm_up := self._warm_ups.pop(work.subject, None):
            ledger.drop_launch(self.capture, work.subject, warm_up)
        if reached.warm_up:
            self._warm_ups[work.subject] = launch
        ledger.add_launch(self.capture, work.subject, launch)
        return work, reached

    def _new_subject(self, reached: p.Reached, site: p.Site) -> Work | None:
        key = reached.launch.key
        if reached.build not in self._prepared:
            self._prepared[reached.build] = self._prepare(reached, site)
        if (prepared := self._prepared[reached.build]) is None:
            return None
        self._paths += prepared.region_paths(key.host).values()
        if work := preparing.add_subject(self.capture, prepared, key.host, reached.launch.shape):
            self._adopt(work)
            self.capture.commit()
        return work

    def _prepare(self, reached: p.Reached, site: p.Site) -> Prepared | None:
        name = reached.launch.key.kernel
        self._progress(f"{name}: finding each instruction's region")
        try:
            code = ask(site, p.Describe(), p.Code)
            kernel = kernel_named(Cubin(code.cubin), name)
            request = self.capture.manifest.request
            return preparing.prepare(
                reached.build,
                kernel,
                code.ptx,
                request,
                loaded=code.sources,
                makes_pointers=code.makes_pointers,
                irs=code.irs,
                assembler=code.assembler,
            )
        except InputError:
            raise
        except ArgusError as error:
            self.capture.note(Finding("unreadable", "missing", f"{name} is not measured: {error}", name))
            return None

    def _matched(self, reached: p.Reached) -> tuple[Work, p.Reached] | None:
        assert self._expected is not None
        key = reached.launch.key
        if key not in self._expected:
            return None
        work, launch = self._expected[key]
        if (launch.code_hash, launch.shape) != (reached.launch.code_hash, reached.launch.shape):
            self._recompiled.add(key)
            return None
        del self._expected[key]
        return work, p.Reached(launch, reached.build, False, reached.gpu, reached.triton)

    def _measure(self, work: Work, reached: p.Reached, site: p.Site) -> None:
        subject = work.subject
        pending = list(self._collectors)
        if work.no_replay:  # a launch serves one collector, so the one with the fewest goes first
            pending.sort(key=lambda collector: (self._visits(subject, collector), "waits" in collector.spec.groups))
            self._shared_out.add(subject)
        while pending:
            collector, work = pending.pop(0), self.works[subject]
            if type(collector) not in self._able[subject]:
                continue
            self._progress(f"{work.kernel.label}: launch {reached.launch.index}: {collector.spec.name}")
            try:
                collector.visit(work, reached, site)
            except Taken:
                self._shared_out.add(subject)
            except NoTotals:
                self._adopt(replace(work, no_totals=True))
            except Unavailable as error:
                self.capture.note(preparing.unavailable(type(collector), work, error))
                self._able[subject].remove(type(collector))
            self.capture.commit()
        self.capture.commit()

    def _visits(self, subject: str, collector: Collector) -> int:
        runs = self.capture.manifest.runs.values()
        return sum(len(run.visits) for run in runs if (run.subject, run.collector) == (subject, collector.spec.name))

    def _adopt(self, work: Work) -> None:
        found, findings = preparing.demands(work)
        self.works[work.subject], self._able[work.subject] = work, set(found)
        for finding in findings:
            self.capture.note(finding)

    def check_discovery(self) -> None:
        """After a first start that ran to its end: raises if the request matched nothing."""
        manifest, request = self.capture.manifest, self.capture.manifest.request
        if not self._kernels:
            raise ArgusError(
                "the program launched no Triton or Gluon kernel that Argus saw. "
                "Check that it launches one, without TRITON_INTERPRET, and that Python runs without -I, -E or -S."
            )
        preparing.check_names(
            replace(request, observations=tuple(replace(o, regions=()) for o in request.observations)),
            self._kernels,
            (),
        )
        wanted = {name: counts for name, counts in manifest.coverage.items() if request.wants_kernel(name)}
        for name, counts in wanted.items():
            if counts.in_graphs and not counts.launches:
                message = (
                    f"{name} is launched only in CUDA graphs, which Argus can't measure. "
                    "Launch it once outside a graph."
                )
                self.capture.note(Finding("only_in_graphs", "missing", message, name))
        if not self._subjects and any(counts.launches for counts in wanted.values()):
            counts_text = ", ".join(f"{name} {counts.launches} times" for name, counts in wanted.items())
            raise InputError(f"the scope selects no launch. The program launched {counts_text}, counted from 0.")
        if self._paths:
            preparing.check_names(request, self._kernels, self._paths)
            preparing.check_roles(request, self.capture)
        self._report_unserved()
        for finding in preparing.unused_marks(request, [each for each in self._prepared.values() if each]):
            self.capture.note(finding)

    def _report_unserved(self) -> None:
        """Where each launch serves one run, there may have been too few."""
        runs = [run for run in self.capture.manifest.runs.values() if run.visits and not run.superseded]
        for work in map(self.works.__getitem__, sorted(self._shared_out)):
            for collector in (type(each) for each in self._collectors if each.spec.groups):
                served = {
                    task
                    for run in runs
                    if (run.subject, run.collector) == (work.subject, collector.spec.name)
                    for task in run.tasks
                }
                tasks = collector.demand(work).tasks if collector in self._able[work.subject] else ()
                if (
                    left := [task.name for task in tasks if task.name not in served]
                ) and not collector.starts_the_program:
                    why = (
                        "its launches can't be replayed, so each serves one run. Launch it more often, or ask for less"
                    )
                    self.capture.note(
                        preparing.unavailable(collector, work, f"no launch was left for {', '.join(left)}: {why}")
                    )

    def report_unmatched(self, start: int) -> None:
        unmatched: dict[tuple[str, bool], list[str]] = {}
        for key, (_, launch) in (self._expected or {}).items():
            unmatched.setdefault((key.kernel, key in self._recompiled), []).append(str(launch.index))
        for (kernel, recompiled), indexes in unmatched.items():
            cause = (
                "it ran other code. Don't edit the source while Argus runs"
                if recompiled
                else "none had the same host region, grid and scalars. Make the program repeatable, or pass --once"
            )
            message = f"{kernel}: launch {', '.join(indexes)} has no match in start {start}: {cause}."
            self.capture.note(Finding("unmatched", "missing", message, kernel))
