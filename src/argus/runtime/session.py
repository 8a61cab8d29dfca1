"""Argus's side of the conversation with the agent: discovers subjects, and hands their launches to collectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace

import msgspec

from argus.binary.elf import Cubin
from argus.binary.kernel import kernel_named
from argus.capture import ledger
from argus.capture.manifest import Coverage
from argus.capture.store import Capture
from argus.collectors.base import Collector, NoTotals, Progress, Taken, Unavailable, Work, ask
from argus.collectors.compiler import Compiler
from argus.markers.api import UNTRACED
from argus.model.errors import ArgusError, InputError
from argus.model.findings import Finding
from argus.model.launches import Launch, LaunchKey
from argus.runtime import discovery, preparing
from argus.runtime.earlier import Earlier, has_all_launches, identity_of
from argus.runtime.interference import Watch
from argus.runtime.preparing import Prepared
from argus.runtime.saving import Saver
from argus.target import protocol as p


class Session:
    """The first start discovers and selects. Later ones measure the launches that it selected.

    It saves one launch `for_user`, and `for_profilers` all that those collectors have work in.
    """

    def __init__(self, capture: Capture, progress: Progress) -> None:
        self.capture, self._progress = capture, progress
        self.works: dict[str, Work] = {}
        self.for_user: Saver | None = None
        self.for_profilers: tuple[Saver, Sequence[type[Collector]]] | None = None
        self.native: set[LaunchKey] = set()
        self.was_started = self.is_satisfied = False
        self.broken: str | None = None
        self._collectors: Sequence[Collector] = ()
        self._able: dict[str, set[type[Collector]]] = {}
        self._prepared: dict[str, Prepared | None] = {}
        self._subjects: dict[tuple[int, object], Work | None] = {}
        self._void: list[str] = []
        self._warm_ups: dict[str, Launch] = {}
        self._kernels: list[str] = []
        self._paths: list[str] = []
        self._expected: dict[LaunchKey, tuple[Work, Launch]] | None = None
        self._shared_out: set[str] = set()
        self._recompiled: set[LaunchKey] = set()
        self._earlier = Earlier(capture)
        self.watch: Watch | None = None

    def has_work_for(self, collector: type[Collector]) -> bool:
        return any(collector in able for able in self._able.values())

    def _launches(self, *collectors: type[Collector]) -> dict[LaunchKey, tuple[Work, Launch]]:
        works = (work for work in self.works.values() if self._able[work.subject].intersection(collectors))
        return {each.key: (w, each) for w in works for each in self.capture.manifest.subjects[w.subject].launches}

    def launches_for(self, collector: type[Collector]) -> dict[LaunchKey, Work]:
        launches = self._launches(collector).items()
        return {key: work for key, (work, _) in launches if not self._earlier.has_run(work.subject, collector)}

    @property
    def unmatched(self) -> list[LaunchKey]:
        return list(self._expected or ())

    def begin(
        self, collectors: Sequence[Collector], *, discovering: bool, only: Collection[LaunchKey] | None = None
    ) -> p.Settings:
        manifest = self.capture.manifest
        self._collectors = [collector for collector in collectors if collector.visits_launches]
        self.broken, self.is_satisfied = None, False
        if discovering:
            marked = tuple(mark.path for mark in manifest.request.marks)
            manifest.coverage.clear()
            return p.Settings(manifest.request.observations, None, dict(manifest.tuning), marked)
        launches = self._launches(*map(type, self._collectors))
        self._expected = {key: each for key, each in launches.items() if only is None or key in only}
        return p.Settings(manifest.request.observations, tuple(self._expected), manifest.tuning)

    def end(self) -> None:
        while self._void:
            ledger.drop_subject(self.capture, self._void.pop())
        self._earlier.give_way()
        self.works = {name: work for name, work in self.works.items() if name in self.capture.manifest.subjects}

    def settle(self) -> None:
        """After a first start that ran to its end."""
        self.capture.manifest.settled = list(self.capture.manifest.subjects)

    def send(self, event: p.Event, site: p.Site | None = None) -> None:
        manifest, discovering = self.capture.manifest, self._expected is None
        match event:
            case p.Seen(kernel):
                self._kernels.append(kernel)
            case p.Tuned(problem, choice):
                manifest.tuning.setdefault(problem, choice)
            case p.Remark(finding):
                self.capture.note(finding)
            case p.Broken(reason, is_isolated=True) if not discovering:
                self.broken = reason
            case p.Broken(reason):
                self.capture.note(Finding("agent_failed", "missing", f"launches could not be watched: {reason}"))
            case p.Started(rank) if discovering:
                self._started(rank)
            case p.Ended() if discovering:
                self._ended(event)
            case p.Reached():
                assert site
                found = self._discovered(event, site) if discovering else self._matched(event)
                if found:
                    self._measure(*found, site)
                    if self.watch:
                        self.watch.look(event.gpu.uuid)
                self.is_satisfied = self._expected == {}

    def _started(self, rank: int) -> None:
        self.was_started = True
        for subject in self._earlier.voided(rank):
            for launch in self.capture.manifest.subjects[subject].launches:
                ledger.drop_launch(self.capture, subject, launch)
            self._void.append(subject)
        for work in filter(None, [self._subjects.pop(key) for key in list(self._subjects) if key[0] == rank]):
            if self._earlier.keeps(work.subject):
                continue
            for launch in self.capture.manifest.subjects[work.subject].launches:
                self._drop(work, launch)
            del self.works[work.subject], self._able[work.subject]
            self._shared_out.discard(work.subject)
            self._void += [work.subject] * (work.subject not in self._void)
            self._progress(f"{work.kernel.label}: argus.start() voids its launches. --wait-for-start would skip them")
        self.capture.manifest.settled = [each for each in self.capture.manifest.settled if each not in self._void]

    def _drop(self, work: Work, launch: Launch) -> None:
        ledger.drop_launch(self.capture, work.subject, launch)
        for saver in filter(None, (self.for_user, self.for_profilers and self.for_profilers[0])):
            saver.drop(launch)

    def _save(self, work: Work, reached: p.Reached, site: p.Site) -> None:
        if reached.is_native:
            self.native.add(reached.launch.key)
        if self.for_user and not self.for_user.launches:
            self.for_user.visit(work, reached, site)
        if self.for_profilers and self._able[work.subject].intersection(self.for_profilers[1]):
            self.for_profilers[0].visit(work, reached, site)

    def _ended(self, ended: p.Ended) -> None:
        coverage = self.capture.manifest.coverage
        for kernel, counts in ended.coverage.items():
            coverage[kernel] = Coverage(**(Counter(asdict(counts)) + Counter(asdict(coverage.get(kernel, Coverage())))))
        for name in ended.open_regions:
            message = f'unbalanced markers: host region "{name}" never ended. Add argus.end("{name}"). {UNTRACED}'
            self.capture.note(Finding("unbalanced", "warning", message))

    def _discovered(self, reached: p.Reached, site: p.Site) -> tuple[Work, p.Reached] | None:
        launch, key = reached.launch, reached.launch.key
        identity = identity_of(reached.build, launch)
        self._earlier.check(launch)
        if identity not in self._subjects:
            self._subjects[identity] = self._new_subject(reached, site)
        if (work := self._subjects[identity]) is None:
            return None
        if self._earlier.keeps(work.subject):
            if known := next(
                (each for each in self.capture.manifest.subjects[work.subject].launches if each.key == key), None
            ):
                self._save(work, msgspec.structs.replace(reached, launch=known), site)
            return None
        if any(other.index == launch.index for other in self.capture.manifest.subjects[work.subject].launches):
            message = (
                f"{key.kernel}: several processes launch it with one rank, and only the first is measured. "
                "Set RANK in each."
            )
            self.capture.note(Finding("same_rank", "warning", message, key.kernel))
            return None
        if warm_up := self._warm_ups.pop(work.subject, None):
            self._drop(work, warm_up)
        if reached.warm_up:
            self._warm_ups[work.subject] = launch
        ledger.add_launch(self.capture, work.subject, launch)
        self._save(work, reached, site)
        return work, reached

    def _new_subject(self, reached: p.Reached, site: p.Site) -> Work | None:
        host = reached.launch.path
        if reached.build not in self._prepared:
            self._prepared[reached.build] = self._prepare(reached, site)
        if (prepared := self._prepared[reached.build]) is None:
            return None
        self._paths += prepared.region_paths(host).values()
        work: Work | None
        if kept := self._earlier.kept(reached.build, reached.launch):
            self._adopt(work := prepared.work(self.capture.manifest.request, kept, host, reached.launch.shape))
            Compiler.add_listings(self.capture, work)
            return work
        if work := preparing.add_subject(self.capture, prepared, host, reached.launch.shape):
            self._adopt(work)
            self.capture.commit()
        return work

    def _prepare(self, reached: p.Reached, site: p.Site) -> Prepared | None:
        name = reached.launch.key.kernel
        self._progress(f"{name}: finding each instruction's region")
        try:
            code = ask(site, p.Describe(), p.Code)
            kernel = kernel_named(Cubin(code.cubin), reached.symbol or name)
            return preparing.from_code(reached.build, kernel, code, self.capture.manifest.request)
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
        return work, msgspec.structs.replace(reached, launch=launch, warm_up=False)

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
        if self._expected is None and has_all_launches(self.capture.manifest, subject):
            self.capture.manifest.settled.append(subject)
        self.capture.commit()

    def _visits(self, subject: str, collector: Collector) -> int:
        runs = self.capture.manifest.runs.values()
        return sum(len(run.visits) for run in runs if (run.subject, run.collector) == (subject, collector.spec.name))

    def _adopt(self, work: Work) -> None:
        found, findings = preparing.demands(work)
        self.works[work.subject], self._able[work.subject] = work, set(found)
        for finding in findings:
            self.capture.note(finding)

    def check_discovery(self, *, is_whole: bool = True) -> None:
        """After a first start that ran to its end: raises if the request matched nothing."""
        discovery.check(self.capture, self._kernels, self._paths, reached=bool(self._subjects), is_whole=is_whole)
        self._report_unserved()
        for finding in preparing.unused_marks(
            self.capture.manifest.request, [each for each in self._prepared.values() if each]
        ):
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
