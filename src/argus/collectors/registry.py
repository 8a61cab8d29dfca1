"""The collectors."""

from __future__ import annotations

from argus.collectors.base import Collector
from argus.collectors.compiler import Compiler
from argus.collectors.completion import Completion
from argus.collectors.counters import Counters
from argus.collectors.ncu import NsightCompute
from argus.collectors.probes import Probes
from argus.collectors.reference import Reference
from argus.collectors.sampler import Sampler
from argus.collectors.timeline import Timeline
from argus.collectors.trace import Trace
from argus.collectors.waits import Waits

COLLECTORS: dict[str, type[Collector]] = {
    collector.spec.name: collector
    for collector in (Compiler, Reference, Probes, Trace, Waits, Completion, Timeline, NsightCompute, Counters, Sampler)
}
