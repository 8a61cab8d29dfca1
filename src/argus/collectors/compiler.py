"""Compiler evidence. It is the kernel's instruction table, so the run only records where that came from."""

from __future__ import annotations

from argus.capture import ledger
from argus.capture.store import Capture
from argus.collectors.base import Collector, Work
from argus.model.conflicts import CollectorSpec, Demand, Task
from argus.model.runs import StoredRun
from argus.toolchain.tools import nvdisasm


class Compiler(Collector):
    spec = CollectorSpec("compiler", ("compiler",), needs_program=False, run_cost_s=0.5)

    @classmethod
    def demand(cls, work: Work) -> Demand:
        return Demand(cls.spec, (Task("compiler"),) if "compiler" in work.groups else ())

    @classmethod
    def record(cls, capture: Capture, work: Work) -> None:
        if tasks := tuple(task.name for task in cls.demand(work).tasks):
            tools = {"nvdisasm": nvdisasm(work.kernel.cubin.cuda_major).version}
            ledger.add_run(capture, StoredRun("", cls.spec.name, work.subject, tasks, tools=tools))
