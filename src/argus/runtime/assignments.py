"""Each instance's work, and the collectors that can still do some of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from argus.capture.store import Capture
from argus.evidence.base import Collector, Faulted, NotNow, NoTotals, PreparedKernel, Unavailable
from argus.model.progress import Doing, Progress
from argus.runtime import planning
from argus.target import protocol as p
from argus.variants.pool import BuildPool


class Assignments:
    def __init__(self, capture: Capture, builder: BuildPool) -> None:
        self.capture, self.builder = capture, builder
        self.prepared: dict[str, PreparedKernel] = {}
        self._failed: set[tuple[str, type[Collector]]] = set()

    def adopt(self, prepared: PreparedKernel) -> PreparedKernel:
        """Takes on a new instance or a changed one, and plans its runs."""
        prepared = self.prepared[prepared.instance] = replace(prepared, builder=self.builder)
        planning.add_kernel(self.capture, prepared)
        return prepared

    def forget(self, instance: str) -> None:
        del self.prepared[instance]
        self._failed = {each for each in self._failed if each[0] != instance}

    def is_able(self, instance: str, collector: type[Collector]) -> bool:
        """Whether the plan gives the collector a run of the instance, and it hasn't failed."""
        is_planned = bool(self.capture.manifest.plan.runs(instance, collector.spec.name))
        return is_planned and (instance, collector) not in self._failed

    def able(self, instance: str, collectors: Sequence[Collector]) -> Iterator[Collector]:
        """Yields the collectors that can measure an instance. It is lazy, since one's result may change the plan."""
        return (each for each in collectors if each.measures_launches and self.is_able(instance, type(each)))

    def prepare(self, instance: str, collectors: Sequence[Collector], handle: p.LaunchHandle) -> None:
        """Has the collectors start building an instance's variants."""
        for collector in self.able(instance, collectors):
            with self.attempt(instance, collector):
                collector.prepare(self.prepared[instance], handle)

    def measure(
        self,
        instance: str,
        collectors: Sequence[Collector],
        reached: p.Reached,
        handle: p.LaunchHandle,
        progress: Progress,
    ) -> None:
        """Has the collectors experiment on a launch whose memory is Argus's own."""
        reached = msgspec.structs.replace(reached, isolated=True)
        for collector in self.able(instance, collectors):
            with self.attempt(instance, collector):
                collector.count(self.prepared[instance], handle)
        for collector in self.able(instance, sorted(collectors, key=lambda each: each.counts_first)):
            prepared = self.prepared[instance]
            progress(Doing(f"{prepared.kernel.label}: launch {reached.launch.index}: {collector.spec.name}"))
            with self.attempt(instance, collector):
                collector.measure(prepared, reached, handle)
            self.capture.commit()

    def give_up(
        self, instance: str, collector: type[Collector], why: Exception | str, *, for_now: bool = False
    ) -> None:
        """Notes that a collector's evidence of an instance is missing. `for_now` says that `--resume` may get it."""
        if collector.spec.groups:  # without the reference, others say what they lack
            finding = planning.unavailable(collector, self.prepared[instance], why)
            self.capture.note(replace(finding, kind="not_run") if for_now else finding)
        self._failed.add((instance, collector))

    @contextlib.contextmanager
    def attempt(self, instance: str, collector: Collector) -> Iterator[None]:
        """A collector that fails costs only its own evidence of this instance."""
        try:
            yield
        except NoTotals:
            self.adopt(replace(self.prepared[instance], no_totals=True))
        except NotNow:
            raise
        except Unavailable as error:
            for_now = isinstance(error, Faulted) and collector.spec.isolated
            self.give_up(instance, type(collector), error, for_now=for_now)
