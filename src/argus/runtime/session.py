"""Argus's side of the conversation with the agent: it hands the selected launches to `Routes`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

import msgspec

from argus.capture import ledger
from argus.capture.manifest import Coverage
from argus.capture.store import Capture
from argus.markers.api import UNTRACED
from argus.model.findings import Finding
from argus.model.progress import Progress
from argus.runtime.assignments import Assignments
from argus.runtime.copies import Copy
from argus.runtime.earlier import Earlier, has_all_launches
from argus.runtime.experiments import Experiments
from argus.runtime.instances import Instances
from argus.runtime.routes import Routes
from argus.target import protocol as p
from argus.target.saved import SavedLaunch


class _SavedHandle:
    def __init__(self, code: p.Code) -> None:
        self._code = code

    def execute(self, command: p.Command) -> p.Reply:
        return self._code


class Listener:
    """Takes what the agent says in any start. `kernels` are those that the program launched.

    A program that `was_started` has called `argus.start()`.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture, self.kernels = capture, list[str]()
        self.was_started = False

    def send(self, event: p.Event, handle: p.LaunchHandle | None = None) -> bool:
        match event:
            case p.Seen(kernel):
                self.kernels.append(kernel)
            case p.Started():
                self.was_started = True
            case p.Tuned(problem, choice):
                self._capture.manifest.tuning.setdefault(problem, choice)
            case p.Remark(finding):
                self._capture.note(finding)
            case p.Broken(reason):
                self._capture.note(Finding("agent_failed", "missing", f"launches could not be watched: {reason}"))
        return False


class Session:
    """Hears the agent in the first execution, which alone selects launches. `look` is told the GPU of each."""

    def __init__(
        self,
        assignments: Assignments,
        routes: Routes,
        listener: Listener,
        look: Callable[[str], None],
        progress: Progress,
    ) -> None:
        self._assignments, self.routes, self._listener = assignments, routes, listener
        self._capture, self._look, self._progress = assignments.capture, look, progress
        self.earlier = Earlier(self._capture)
        self._instances = Instances(assignments, self.earlier, progress)
        self._void: list[str] = []
        self._busy: set[str] = set()

    def send(self, event: p.Event, handle: p.LaunchHandle | None = None) -> bool:
        match event:
            case p.Started(rank):
                self._started(rank)
            case p.Ended():
                self._ended(event)
            case p.Reached():
                assert handle
                again = self._reached(event, handle)
                self._look(event.gpu.uuid)
                return again
        return self._listener.send(event)

    def add_saved(self, launch: SavedLaunch, stored: tuple[p.Stored, ...]) -> None:
        reached = p.Reached(launch.launch, launch.build, False, launch.gpu, launch.triton, launch.symbol, True)
        self._listener.kernels.append(launch.launch.key.kernel)
        self.routes.experiments.get_ready()
        if prepared := self._instances.of(reached, handle := _SavedHandle(launch.code)):
            details = launch.symbol, launch.code, launch.arguments, launch.memory
            self.routes.add_saved(Copy(prepared.instance, reached, *details, saved=stored), handle)

    def _started(self, rank: int) -> None:
        for instance in self.earlier.voided(rank):
            for launch in self._capture.manifest.instances[instance].launches:
                self.routes.drop(instance, launch)
            self._void.append(instance)
        for prepared in self._instances.pop_rank(rank):
            if self.earlier.keeps(prepared.instance):
                self.routes.abandon(prepared.instance)
                continue
            self.routes.forget(prepared.instance)
            self._assignments.forget(prepared.instance)
            self._void += [prepared.instance] * (prepared.instance not in self._void)
            self._progress(
                f"{prepared.kernel.label}: argus.start() voids its launches. --wait-for-start would skip them"
            )
        self._capture.manifest.settled = [each for each in self._capture.manifest.settled if each not in self._void]

    def _ended(self, ended: p.Ended) -> None:
        coverage = self._capture.manifest.coverage
        for kernel, counts in ended.coverage.items():
            coverage[kernel] = Coverage(**(Counter(asdict(counts)) + Counter(asdict(coverage.get(kernel, Coverage())))))
        for name in ended.open_regions:
            message = f'unbalanced markers: host region "{name}" never ended. Add argus.end("{name}"). {UNTRACED}'
            self._capture.note(Finding("unbalanced", "warning", message))

    def _reached(self, reached: p.Reached, handle: p.LaunchHandle) -> bool:
        if self.routes.users.collectors:
            self.routes.experiments.get_ready()
        if (prepared := self._instances.of(reached, handle)) is None:
            return False
        instance, key, code = prepared.instance, reached.launch.key, self._instances.codes[reached.build]
        launches = self._capture.manifest.instances[instance].launches
        if self.earlier.keeps(instance):
            able = (each for each in self.routes.users.profilers if self._assignments.is_able(instance, each))
            known = next((each for each in launches if each.key == key), None)
            if known and not all(self.earlier.has_run(instance, each) for each in able):
                self.routes.again_for_profilers(instance, msgspec.structs.replace(reached, launch=known), handle, code)
            return False
        if instance in self._busy or any(other.index == reached.launch.index for other in launches):
            message = (
                f"{key.kernel}: several processes launch it with one rank, and only the first is measured. "
                "Set RANK in each."
            )
            self._capture.note(Finding("same_rank", "warning", message, key.kernel))
            return False
        self._busy.add(instance)  # other processes are served while this one's agent works
        try:
            return self.routes.at(instance, reached, handle, code)
        finally:
            self._busy.discard(instance)

    def measure(self, experiments: Experiments, *, is_whole: bool) -> None:
        """Experiments on the copies once the start is over. It `is_whole` if it ran to its end."""
        manifest, routes, earlier = self._capture.manifest, self.routes, self.earlier
        routes.end(is_whole=is_whole)
        left, collectors = list(routes.copies), routes.users.collectors

        def settle(instance: str) -> None:
            if instance not in manifest.settled and (is_whole or has_all_launches(manifest, instance)):
                manifest.settled.append(instance)
            self._capture.commit()

        try:
            for instance in self._assignments.prepared.keys() - {copy.instance for copy in left}:
                settle(instance)
            for instance, copies in experiments.run(
                left,
                lambda each: () if earlier.keeps(each) else collectors,
                is_followed=bool(routes.users.profilers) and len(manifest.plan.executions) == 1,
            ):
                left = [copy for copy in left if copy.instance != instance]
                for copy in (copy for copy in copies if copy.problem):
                    routes.discard(copy, is_new=not earlier.keeps(instance))
                settle(instance)
            routes.report_unserved(lambda instance: not earlier.keeps(instance))
        finally:
            for copy in (copy for copy in left if not earlier.keeps(copy.instance)):
                routes.drop(copy.instance, copy.reached.launch)
            self._drop_void_instances()

    def _drop_void_instances(self) -> None:
        while self._void:
            ledger.drop_instance(self._capture, self._void.pop())
        self.earlier.give_way()
        for instance in self._assignments.prepared.keys() - self._capture.manifest.instances.keys():
            self.routes.abandon(instance)
            self._assignments.forget(instance)

    def check_discovery(self, *, is_whole: bool = True) -> None:
        self._instances.check(self._listener.kernels, is_whole=is_whole)
