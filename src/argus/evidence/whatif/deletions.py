"""Builds and verifies the variant of each target. That needs no run of the program, only the kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import msgspec

from argus.capture import ledger
from argus.capture.store import Capture
from argus.evidence.base import Collector, PreparedKernel, remembered
from argus.evidence.requests import optional_groups
from argus.evidence.whatif import DELETIONS, WHAT_IF
from argus.model.conflicts import CollectorSpec, Demand, Task
from argus.model.findings import Finding, Severity
from argus.model.request import Request
from argus.model.runs import KernelInstance, StoredRun
from argus.model.what_ifs import Deletion, Fix, fix_of
from argus.toolchain.tools import nvdisasm
from argus.variants.errors import Declined
from argus.variants.fixes.targets import Launched
from argus.variants.fixes.variant import fixed
from argus.variants.what_if import targets
from argus.variants.what_if.facts import Facts
from argus.variants.what_if.slow_paths import facts_without_slow_paths
from argus.variants.what_if.survey import survey
from argus.variants.what_if.variant import WhatIf, control, what_if

# The name of the control, which is no target's.
UNCHANGED = ""
_BUILDING_COST_S = 0.1


def deletions_file(run: str) -> str:
    return f"runs/{run}/deletions.json"


@remembered
def _facts(prepared: PreparedKernel) -> Facts:
    return facts_without_slow_paths(prepared.kernel)


def launched_on(prepared: PreparedKernel, sms: int = 0) -> Launched:
    """Until a launch tells, the GPU is taken to be the most common one."""
    return Launched(prepared.kernel, prepared.shape, sms or prepared.kernel.architecture.usual_sms)


def _fixes(prepared: PreparedKernel) -> list[str]:
    """They are about the whole kernel, and of use only to those who have its source."""
    if len(prepared.regions(WHAT_IF)) < len(prepared.wanted) or not any(owner.line for owner in prepared.owners):
        return []
    return [fix.value for fix in launched_on(prepared).suggested()]


def _found(names: Sequence[str], code: targets.Code) -> dict[str, targets.Target]:
    return {name: target for name in names if (target := targets.find(name, code))}


@remembered
def targets_of(prepared: PreparedKernel) -> dict[str, targets.Target]:
    """Those of the request that the kernel has, or else a survey's, with suggested fixes after the busiest region."""
    if WHAT_IF not in prepared.groups:
        return {}
    kernel, asked = prepared.kernel, prepared.request.what_ifs
    code = targets.Code(kernel.instructions, prepared.owners, kernel.label, list(prepared.wanted))
    if not asked:
        regions = survey(kernel, code, prepared.regions(WHAT_IF))
        return dict(list(regions.items())[:1]) | _found(_fixes(prepared), code) | regions
    return _found(asked, code)


def is_unasked(request: Request) -> bool:
    """Whether it has what-ifs only by default. A report is then whole without them."""
    return WHAT_IF in optional_groups(request)


def severity_of_gaps(request: Request) -> Severity:
    return "note" if is_unasked(request) else "missing"


def _made(facts: Callable[[], Facts], launched: Launched, name: str, target: targets.Target | None) -> WhatIf:
    try:
        if target and (fix := fix_of(name)):
            return fixed(fix, facts(), launched, name, target)
        return what_if(facts(), name, target) if target else WhatIf(Deletion(name), control(facts()))
    except Declined as error:
        return WhatIf(Deletion(name, declined=str(error)))


def _key(prepared: PreparedKernel, launched: Launched, name: str) -> Hashable:
    """A fix's variant depends on the launch too."""
    fix = fix_of(name)
    launch = (launched.shape, launched.sms) if fix is Fix.WHOLE_WAVES else fix and launched.shape.block
    return prepared.build, WHAT_IF, name, launch


def build_ahead(prepared: PreparedKernel) -> None:
    facts, launched = partial(facts_without_slow_paths, prepared.kernel), launched_on(prepared)
    for name, target in {UNCHANGED: None, **targets_of(prepared)}.items():
        prepared.builder.ahead(_key(prepared, launched, name), partial(_made, facts, launched, name, target))


def variant_of(prepared: PreparedKernel, name: str, sms: int = 0) -> WhatIf:
    launched = launched_on(prepared, sms)
    make = partial(_made, partial(_facts, prepared), launched, name, targets_of(prepared).get(name))
    return prepared.builder.get(_key(prepared, launched, name), make)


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
        return Demand(cls.spec, tuple(Task(name, cost_s=_BUILDING_COST_S) for name in targets_of(prepared)))

    @classmethod
    def record(cls, capture: Capture, prepared: PreparedKernel, names: Sequence[str], sms: int = 0) -> None:
        tools = {"nvdisasm": nvdisasm(prepared.kernel.cubin.cuda_major).version}
        deletions = [variant_of(prepared, name, sms).deletion for name in names]
        run = ledger.add_run(capture, StoredRun("", DELETIONS, prepared.instance, tuple(names), tools=tools))
        capture.write(deletions_file(run), msgspec.json.encode(deletions))

    @classmethod
    def begin(cls, capture: Capture, prepared: PreparedKernel, *, is_timed: bool) -> None:
        """Variants that will be timed are built later, so that the program doesn't wait for them."""
        if WHAT_IF not in prepared.groups or is_unasked(prepared.request):
            return
        if (names := list(targets_of(prepared))) and not is_timed:
            cls.record(capture, prepared, names)
        elif not names and not prepared.request.what_ifs:
            label = prepared.kernel.label
            message = f"{label} has no region with work to leave out. Name a line or an opcode with --what-if."
            capture.note(Finding("what_if_declined", "note", message, label))
