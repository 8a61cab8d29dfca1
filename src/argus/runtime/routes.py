"""What is done at each selected launch: it is copied, or else a variant runs in its place.

The program is held up for as long as Argus works, and for a moment with a fixed limit. It never waits for its GPU work.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from argus.capture import ledger
from argus.evidence.base import Collector, NotNow, PreparedKernel, Unavailable, ask
from argus.model.findings import Finding
from argus.model.launches import Launch
from argus.model.progress import Doing, Progress
from argus.runtime import copies
from argus.runtime.assignments import Assignments
from argus.runtime.copies import Copy
from argus.runtime.earlier import has_all_launches
from argus.runtime.experiments import Experiments
from argus.runtime.in_place import InPlaceRuns
from argus.runtime.staging import Lease, StagingPool
from argus.target import protocol as p

# How many launches of an instance may pass while Argus waits for a better moment, and how many more may run probes.
_MOST_PUT_OFF, _MOST_IN_PLACE = 256, 32
_LANDING_S = 0.25
# A worker's context, with what the driver keeps beside it.
_CONTEXT_BYTES = 1 << 30


@dataclass(frozen=True)
class Users:
    """Who gets the copies: the `collectors`, the `profilers` after them, and the user if one `is_saved`.

    One that `is_tuned` too goes to the optimiser, with its Python call.
    """

    collectors: Sequence[Collector]
    profilers: Sequence[type[Collector]]
    is_saved: bool
    is_tuned: bool = False


class Routes:
    """Handles the first execution's launches.

    `experiments` run beside the program, which `is_here` if it is this process.
    """

    def __init__(
        self,
        assignments: Assignments,
        experiments: Experiments,
        pool: StagingPool,
        progress: Progress,
        users: Users,
        *,
        is_here: bool,
    ) -> None:
        self._assignments, self.experiments, self._pool, self._progress = assignments, experiments, pool, progress
        self._capture, self._in_place = assignments.capture, InPlaceRuns(assignments, pool, progress)
        self.users, self._is_here, self.is_cut_short = users, is_here, False
        self.copies: list[Copy] = []
        self._warm_ups: dict[str, Launch] = {}
        self._prepared: set[str] = set()
        self._put_off: Counter[str] = Counter()
        self._last_obstacle: dict[str, str] = {}
        self._verdicts: dict[str, str | None] = {}

    @property
    def leases(self) -> list[Lease]:
        return [*self._in_place.leases, *(copy.lease for copy in self.copies if copy.lease)]

    def _launches(self, instance: str) -> tuple[Launch, ...]:
        return self._capture.manifest.instances[instance].launches

    def drop(self, instance: str, launch: Launch) -> None:
        ledger.drop_launch(self._capture, instance, launch)
        self._in_place.drop(instance, launch)
        if self._warm_ups.get(instance) == launch:
            del self._warm_ups[instance]
        for copy in [each for each in self.copies if (each.instance, each.reached.launch) == (instance, launch)]:
            self.copies.remove(copy)
            copy.release()

    def forget(self, instance: str) -> None:
        for launch in self._launches(instance):
            self.drop(instance, launch)
        self._prepared.discard(instance)
        del self._put_off[instance]

    def abandon(self, instance: str) -> None:
        """Lets go of a kernel instance's copies, and leaves its launches in the capture as they are."""
        self.copies = [copy for copy in self.copies if copy.instance != instance]

    def add_saved(self, copy: Copy, handle: p.LaunchHandle) -> None:
        ledger.add_launch(self._capture, copy.instance, copy.reached.launch)
        self._keep(copy, handle)

    def at(self, instance: str, reached: p.Reached, handle: p.LaunchHandle, code: p.Code) -> bool:
        """Copies a launch, or has a variant run in its place. Returns whether another launch is wanted instead."""
        self._in_place.collect()
        try:
            if not self._copied(instance, reached, handle, code):
                self._in_place.queue(instance, self.users.collectors, reached, handle, self._warm_ups.get(instance))
        except NotNow as obstacle:
            self._put_off[instance] += 1
            self._last_obstacle[instance] = str(obstacle)
            return self._put_off[instance] <= _MOST_PUT_OFF
        except _Enough:
            return False
        self._drop_warm_up(instance)
        if reached.warm_up:
            self._warm_ups[instance] = reached.launch
        ledger.add_launch(self._capture, instance, reached.launch)
        self._capture.commit()
        if not (prepared := self._assignments.prepared[instance]).no_copy:
            return self._awaits_verdict(prepared)
        has_room = not reached.warm_up and len(self._launches(instance)) < _MOST_IN_PLACE
        return has_room and self._in_place.wants_more(instance, self.users.collectors, handle)

    def again_for_profilers(self, instance: str, reached: p.Reached, handle: p.LaunchHandle, code: p.Code) -> None:
        """Copies a launch that an earlier job measured."""
        prepared = self._assignments.prepared[instance]
        try:
            if not prepared.no_copy:
                surveyed = copies.survey(self._pool, prepared, reached, handle)
                self.copies.append(copies.take(self._pool, prepared, reached, handle, surveyed, code))
        except Unavailable as error:
            self._last_obstacle[instance] = str(error)

    def _drop_warm_up(self, instance: str) -> None:
        if warm_up := self._warm_ups.get(instance):
            self.drop(instance, warm_up)

    def _wants_copy(self, instance: str) -> bool:
        wanting = [*(type(each) for each in self.users.collectors), *self.users.profilers]
        if any(each.measures_launches and self._assignments.is_able(instance, each) for each in wanting):
            return True
        return self.users.is_saved and all(copy.reached.warm_up for copy in self.copies)

    def _copied(self, instance: str, reached: p.Reached, handle: p.LaunchHandle, code: p.Code) -> bool:
        """Copies the launch if that is wanted.

        False if the instance's variants run in place, which may turn out here.
        """
        if (prepared := self._assignments.prepared[instance]).no_copy:
            return False
        if not self._wants_copy(instance):
            return True
        try:
            surveyed = copies.survey(self._pool, prepared, reached, handle)
            self._check_room(surveyed)
            if problem := self._verdict(prepared, surveyed, handle):
                self._switch(instance, problem, is_untrusted=True)
                return False
            if self._awaits_verdict(prepared):
                raise NotNow("its copy had not landed")
            if has_all_launches(self._capture.manifest, instance):
                raise _Enough
            if all(each.lease and each.lease.has_landed for each in self.copies if each.instance == instance):
                self._drop_warm_up(instance)  # its room serves this one
            self._keep(copies.take(self._pool, prepared, reached, handle, surveyed, code), handle)
        except NotNow:
            raise
        except Unavailable as error:
            if any(each.instance == instance and not each.reached.warm_up for each in self.copies):
                raise _Enough from error
            self._switch(instance, str(error), is_untrusted=False)
            return False
        return True

    def _keep(self, copy: Copy, handle: p.LaunchHandle) -> None:
        self.copies.append(copy)
        if self.users.is_tuned:
            try:
                copy.written = ask(handle, p.AskWritten(), p.Written)
            except Unavailable as error:
                copy.written = str(error)
        if copy.instance not in self._prepared:
            self._prepared.add(copy.instance)
            self._assignments.prepare(copy.instance, self.users.collectors, handle)

    def _check_room(self, surveyed: p.Surveyed) -> None:
        size_bytes = sum(stretch.size_bytes for stretch in surveyed.memory)
        needs = f"its copy needs {-(-size_bytes >> 20):,} MiB"
        if size_bytes > copies.MOST_BYTES and not self.users.is_saved:
            raise Unavailable(f"{needs}, and without --save-launch one may have {copies.MOST_BYTES >> 20:,} MiB")
        if self._is_here and surveyed.is_exclusive:
            raise Unavailable("the GPU is in exclusive-process mode, and this process keeps it")
        if self._is_here and size_bytes > (room_bytes := _room_bytes(surveyed)):
            raise Unavailable(f"{needs}, and beside this process the GPU has room for {max(room_bytes, 0) >> 20:,} MiB")

    def _verdict(self, prepared: PreparedKernel, surveyed: p.Surveyed, handle: p.LaunchHandle) -> str | None:
        """A kernel's first copy that is kept is checked at once, while later launches can still be probed in place.

        The program is held meanwhile, and only with its GPU idle: a running kernel would be slowed by the worker, and
        may be waiting for this thread. Where that can't be, the check waits for the program's end.
        """
        is_first_try = prepared.build not in self._verdicts
        builds = {instance for instance, each in self._assignments.prepared.items() if each.build == prepared.build}
        copy = next((each for each in self.copies if each.instance in builds and not each.reached.warm_up), None)
        could_probe = any(each.spec.groups for each in self._assignments.able(prepared.instance, self.users.collectors))
        is_possible = surveyed.is_guarded and not surveyed.is_exclusive and self.experiments.lock and could_probe
        if self._verdicts.get(prepared.build) is None and copy and copy.lease and is_possible:
            self._verdicts[prepared.build] = None
            copy.lease.wait(_LANDING_S * is_first_try)
            is_alone = all(lease.has_landed for lease in self._in_place.leases)
            if copy.size_bytes > _room_bytes(surveyed) or (copy.lease.has_landed and not copy.lease.is_whole):
                self._verdicts[prepared.build] = ""
            elif copy.lease.has_landed and is_alone and isinstance(handle.execute(p.AskIdle()), p.Done):
                self._progress(
                    Doing(f"{prepared.kernel.label}: checking the copy of launch {copy.reached.launch.index}")
                )
                with self.experiments.worker([copy]) as worker:
                    self.experiments.check(self.experiments.handle(worker, copy), copy)
                self._verdicts[prepared.build] = copy.problem or ""
        return self._verdicts.get(prepared.build)

    def _awaits_verdict(self, prepared: PreparedKernel) -> bool:
        """Whether a kernel instance has all its copies, and is still watched in case they turn out untrusted."""
        is_pending = self._verdicts.get(prepared.build, "") is None
        return is_pending and has_all_launches(self._capture.manifest, prepared.instance)

    def _switch(self, instance: str, why: str, *, is_untrusted: bool) -> None:
        """Has the instance's variants run in place from now on. Its copies so far are void."""
        prepared = self._assignments.prepared[instance]
        for launch in self._launches(instance):
            self.drop(instance, launch)
        self._assignments.adopt(replace(prepared, no_copy=why))
        if is_untrusted:
            message = f"{prepared.kernel.label}: its copy is not trusted: {why}. Probes run in place of later launches."
            self._capture.note(Finding("copy_not_trusted", "warning", message, prepared.kernel.label))

    def end(self, *, is_whole: bool) -> None:
        """Is called once nothing more will land. A launch that had not ended by then is no evidence."""
        self.is_cut_short = not is_whole
        self._in_place.collect()
        for copy in self.copies:
            if copy.lease and not copy.lease.is_whole:
                copy.problem = "its launch failed, or had not ended when the program did"

    def discard(self, copy: Copy, *, is_new: bool) -> None:
        """Drops a copy that turned out untrusted after the program's end, and its launch too if that `is_new`."""
        label, launch = self._assignments.prepared[copy.instance].kernel.label, copy.reached.launch
        message = f"{label}: launch {launch.index} is left out, because its copy is not trusted: {copy.problem}."
        if copy.lease and not copy.lease.is_whole:
            self._last_obstacle[copy.instance] = str(copy.problem)
        else:
            self._capture.note(Finding("copy_not_trusted", "warning", message, label))
            self._last_obstacle[copy.instance] = (
                "no copy of it is trusted, and no later launch could be probed in place"
            )
        self.copies.remove(copy)
        if is_new:
            ledger.drop_launch(self._capture, copy.instance, launch)

    def obstacle(self, instance: str) -> str:
        """Why a kernel instance has too few launches."""
        if instance in self._last_obstacle:
            return self._last_obstacle[instance]
        if why := self._assignments.prepared[instance].no_copy:
            return f"each launch serves one run, since {why}. Launch it more often, or ask for less"
        return "the program didn't make its launches again"

    def why_no_copy(self) -> str | None:
        prepared = self._assignments.prepared
        return next((each.no_copy or self.obstacle(instance) for instance, each in prepared.items()), None)

    def report_unserved(self, is_new: Callable[[str], bool]) -> None:
        """Says of each run that got no launch why that is."""
        runs = [run for run in self._capture.manifest.runs.values() if run.results and not run.superseded]
        for instance, prepared in self._assignments.prepared.items():
            if not is_new(instance) or not (prepared.no_copy or instance in self._last_obstacle):
                continue
            for collector in self._assignments.able(instance, self.users.collectors):
                own = (run for run in runs if (run.instance, run.collector) == (instance, collector.spec.name))
                served = {task for run in own for task in run.tasks}
                if left := [task.name for task in collector.tasks(prepared) if task.name not in served]:
                    why = f"no launch was left for {', '.join(left)}: {self.obstacle(instance)}"
                    self._assignments.give_up(instance, type(collector), why, for_now=self.is_cut_short)


class _Enough(Exception):
    """A kernel instance that has copies needs no more, or there is no room for one."""


def _room_bytes(surveyed: p.Surveyed) -> int:
    """The GPU memory for a copy beside the program. The worker takes at most half of what its context leaves free."""
    return (surveyed.free_bytes - _CONTEXT_BYTES) // 2 - (512 << 20)
