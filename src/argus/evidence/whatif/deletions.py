"""Builds and verifies the variant of each target. That needs no run of the program, only the kernel."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from argus.capture import ledger
from argus.capture.store import Capture
from argus.evidence.base import Collector, PreparedKernel, remembered
from argus.evidence.whatif import DELETIONS, WHAT_IF
from argus.model.conflicts import CollectorSpec, Demand, Task
from argus.model.findings import Finding
from argus.model.runs import KernelInstance, StoredRun
from argus.model.what_ifs import Deletion
from argus.toolchain.tools import nvdisasm
from argus.variants.errors import Declined
from argus.variants.what_if import targets
from argus.variants.what_if.facts import Facts
from argus.variants.what_if.slow_paths import facts_without_slow_paths
from argus.variants.what_if.survey import survey
from argus.variants.what_if.variant import WhatIf, what_if

_BUILDING_COST_S = 1.0


def deletions_file(run: str) -> str:
    return f"runs/{run}/deletions.json"


@remembered
def facts_of(prepared: PreparedKernel) -> Facts:
    return facts_without_slow_paths(prepared.kernel)


@remembered
def _targets(prepared: PreparedKernel) -> dict[str, targets.Target]:
    if WHAT_IF not in prepared.groups:
        return {}
    kernel, asked = prepared.kernel, prepared.request.what_ifs
    code = targets.Code(kernel.instructions, prepared.owners, kernel.label, list(prepared.wanted))
    if not asked:
        return survey(kernel, code, prepared.regions(WHAT_IF))
    return {name: target for name in asked if (target := targets.find(name, code))}


@remembered
def what_ifs_of(prepared: PreparedKernel) -> dict[str, WhatIf]:
    """For each of the request's targets that the kernel has, or for those of a survey if it names none."""
    try:
        return {name: what_if(facts_of(prepared), name, target) for name, target in _targets(prepared).items()}
    except Declined as error:
        return {name: WhatIf(Deletion(name, declined=str(error))) for name in _targets(prepared)}


def _code(capture: Capture, instance: KernelInstance) -> targets.Code:
    listing, regions = capture.listing(instance.build), capture.build(instance.build).regions
    instructions, owners = [row.instruction for row in listing], [row.owner for row in listing]
    return targets.Code(instructions, owners, instance.kernel, [region.path for region in regions])


def unknown_targets(capture: Capture) -> Iterator[str]:
    """What to say of each of the request's targets that none of the capture's kernels has."""
    asked, instances = capture.manifest.request.what_ifs, capture.manifest.probed
    kernels = [
        _code(capture, each) for each in instances if asked and capture.manifest.request.wants_kernel(each.kernel)
    ]
    for name in asked:
        if not any(targets.find(name, code) for code in kernels):
            yield targets.why_not_found(name, kernels)


class Deletions(Collector):
    spec = CollectorSpec(DELETIONS, (WHAT_IF,), needs_program=False)

    @classmethod
    def demand(cls, prepared: PreparedKernel) -> Demand:
        return Demand(cls.spec, tuple(Task(name, cost_s=_BUILDING_COST_S) for name in _targets(prepared)))

    @classmethod
    def record(cls, capture: Capture, prepared: PreparedKernel) -> None:
        if made := what_ifs_of(prepared):
            tools = {"nvdisasm": nvdisasm(prepared.kernel.cubin.cuda_major).version}
            run = ledger.add_run(capture, StoredRun("", DELETIONS, prepared.instance, tuple(made), tools=tools))
            capture.write(deletions_file(run), msgspec.json.encode([each.deletion for each in made.values()]))
        elif WHAT_IF in prepared.groups and not prepared.request.what_ifs:
            label = prepared.kernel.label
            message = f"{label} has no region with work to leave out. Name a line or an opcode with --what-if."
            capture.note(Finding("what_if_declined", "note", message, label))
