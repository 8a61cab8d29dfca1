"""The collectors."""

from __future__ import annotations

from argus.collectors.base import Collector
from argus.collectors.compiler import Compiler
from argus.collectors.ncu import NsightCompute
from argus.collectors.probes import Probes
from argus.collectors.reference import Reference

COLLECTORS: dict[str, type[Collector]] = {
    collector.spec.name: collector for collector in (Compiler, Reference, Probes, NsightCompute)
}
