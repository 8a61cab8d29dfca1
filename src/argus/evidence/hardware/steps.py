"""PC samples and the units' use in the program's own steps, which the injected library takes."""

from __future__ import annotations

from argus.evidence.base import Collector, PreparedKernel
from argus.evidence.hardware import STEP_SAMPLES
from argus.evidence.units import UNITS
from argus.model.conflicts import CollectorSpec, Demand


class StepSamples(Collector):
    """Its kernels are chosen once the program has ended, by their time. So no kernel's plan has a run of it."""

    spec = CollectorSpec(STEP_SAMPLES, (UNITS,))
    measures_launches = False

    @classmethod
    def demand(cls, prepared: PreparedKernel) -> Demand:
        return Demand(cls.spec, ())
