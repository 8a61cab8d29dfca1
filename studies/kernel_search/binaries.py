"""Compiles the study's binaries and gives them probes, without a GPU.

`argus.measure` does the same for each launch. Here one binary serves every shape, which makes the table affordable.
"""

import itertools
import math
import multiprocessing
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from argus.analysis.advice.waves import unused_share
from argus.binary.elf import Cubin
from argus.binary.kernel import kernel_named
from argus.capture.instructions import listing
from argus.model.errors import ArgusError
from argus.model.launches import Shape
from argus.model.request import Request
from argus.runtime.preparing import PreparedBuild, from_code
from argus.target.triton_call import code_of
from argus.tuning.search.evidence import CodeEvidence
from argus.tuning.search.results import Evidence
from argus.tuning.space import Choices
from argus.variants.errors import Declined
from argus.variants.resources import capacity
from argus.variants.totals import record
from argus.variants.totals.splice import splice
from argus.variants.windows import REST

from .configurations import BY_NAME, Configuration, family, task_of
from .kernels.launches import SHARED_BYTES_OF_A_CTA, SMS, Launch

Candidate = tuple[str, Choices]
# By the regions that each is about.
Images = dict[tuple[str, ...], bytes]


def launches_of(name: str, choices: Choices) -> list[Launch]:
    configuration = BY_NAME[name]
    return family(configuration).plan(*configuration.inputs("meta"), **choices)[0]


def _candidates(each: Configuration) -> list[tuple[str, Candidate]]:
    space, inputs, plan = task_of(each, is_wide=True).parameters, each.inputs("meta"), family(each).plan
    return [(plan(*inputs, **own)[0][0].binary, (each.name, own)) for own in map(space.choices, space.points())]


def by_binary(configurations: Iterable[Configuration]) -> dict[str, list[Candidate]]:
    found: dict[str, list[Candidate]] = {}
    with multiprocessing.get_context("fork").Pool() as pool:
        for binary, candidate in itertools.chain.from_iterable(pool.map(_candidates, configurations, 1)):
            found.setdefault(binary, []).append(candidate)
    return found


@dataclass(frozen=True)
class Probed:
    """Variants that the verifier passed: one, unless the kernel has too few registers for all its totals.

    A record's place depends on no size of a grid that has one dimension.
    """

    kernel: str
    code_hash: str
    images: Images
    shape: Shape
    roles: tuple[str, ...]
    resident: int
    code: CodeEvidence

    def buffer_bytes(self, ctas: int, columns: tuple[str, ...]) -> int:
        return record.buffer_bytes(replace(self.shape, grid=(ctas, 1, 1)), len(columns))

    def evidence(self, buffers: dict[tuple[str, ...], bytes], ctas: int, kernel_share: float) -> Evidence | None:
        """None if a warp wrote no record."""
        shape, cycles = replace(self.shape, grid=(ctas, 1, 1)), dict[tuple[str, str], float]()
        for columns, buffer in buffers.items():
            records = record.decode(buffer, shape, len(columns))
            if len(records.cta) < shape.warps:
                return None
            by_warp = records.cycles.reshape(ctas, shape.warps_per_cta, -1)
            for warp, totals in enumerate(by_warp.sum(axis=0, dtype=np.int64).tolist()):
                for column, total in zip(columns, totals, strict=True):
                    key = self.roles[warp % len(self.roles)], column
                    cycles[key] = cycles.get(key, 0) + total * (column != REST)
        lives, sms = by_warp.sum(axis=2, dtype=np.int64).max(axis=1), records.sm[:: shape.warps_per_cta]
        unused = round(unused_share(sms.astype(np.int64), lives, SMS, self.resident), 4)
        sizes = round(kernel_share, 4), unused, ctas, self.resident
        return Evidence(self.kernel, self.code.windows(cycles), (), *sizes, self.code.has_producer, SMS)


@dataclass(frozen=True)
class Built:
    """One that doesn't `run` has no binary that fits an SM. `problem` says why, or why it has no probes."""

    binary: str
    runs: bool
    probed: Probed | None = None
    problem: str = ""
    compiling_s: float = 0.0
    preparing_s: float = 0.0


def precompile(candidate: Candidate) -> None:
    """Into Triton's cache, where the launch finds it."""
    for launch in launches_of(*candidate):
        launch.compile()


def _with_totals(prepared: PreparedBuild, shape: Shape, address: int) -> Images:
    kernel, windows = prepared.kernel, prepared.windows
    names, room = windows.names, capacity(kernel, shape)
    runs = 1 if len(names) <= room else math.ceil(len(names) / max(room - 1, 1))
    patches = [splice(kernel, windows, names[first::runs], shape, address) for first in range(runs)]
    return {patch.columns: patch.image for patch in patches}


def build(
    candidate: Candidate, address: int, variants: Callable[[PreparedBuild, Shape, int], Images] = _with_totals
) -> Built:
    """The probes write their records at `address`."""
    launch, started_s = launches_of(*candidate)[0], time.monotonic()
    try:
        compiled = launch.compile()
    except ArgusError as error:
        return Built(launch.binary, False, problem=str(error))
    compiled_s = time.monotonic()
    if compiled.shared_bytes > SHARED_BYTES_OF_A_CTA:
        return Built(launch.binary, False, problem=f"it needs {compiled.shared_bytes:,} bytes of shared memory")
    kernel, shape = kernel_named(Cubin(compiled.cubin), compiled.name), compiled.shape((launch.ctas, 1, 1))
    prepared = from_code("", kernel, code_of(compiled, False), Request())
    windows, roles, probed, problem = prepared.windows, prepared.roles, None, ""
    try:
        images = variants(prepared, shape, address)
    except Declined as error:
        problem = f"it has no variant, because {error}"
    else:
        code = CodeEvidence(listing(kernel, prepared.ownership.owners, windows, roles))
        resident = kernel.architecture.ctas_per_sm(kernel.registers, shape)
        probed = Probed(kernel.name, kernel.code_hash, images, shape, roles.warps, resident, code)
    return Built(launch.binary, True, probed, problem, compiled_s - started_s, time.monotonic() - compiled_s)
