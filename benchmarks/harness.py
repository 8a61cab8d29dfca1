"""What the GPU benchmarks and tests share: holding a launch, probing it by hand, and timing kernels with CUPTI."""

import contextlib
import functools
import importlib.util
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from argus.binary.elf import Cubin
from argus.binary.kernel import kernels_of
from argus.languages.ownership import resolve
from argus.languages.triton import internals
from argus.model.turns import rotating
from argus.runtime.worker.device import allocate_buffer
from argus.toolchain.driver import WORD, local
from argus.variants import builders, windows
from argus.variants.errors import Declined
from argus.variants.ptx.regions import statement_regions
from argus.variants.totals import record
from argus.variants.totals.splice import Patch, columns_for, splice
from argus.variants.trace import forced_waits, spare_registers
from argus.variants.trace.decode import decode
from argus.variants.trace.regions import RegionWindows
from argus.variants.trace.waits import plan_waits
from argus.variants.windows import EMPTY_WINDOWS

ROOT = Path(__file__).resolve().parent.parent


def load_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def example(name):
    return load_module(ROOT / "examples" / f"{name}.py")


class LastLaunch:
    """An observer of Triton that lets every launch through, and keeps the last as `call`."""

    def launch(self, call):
        self.call = call
        call.proceed()

    def pinned(self, problem):
        return None

    def tuned(self, problem, choice):
        pass


class Held(LastLaunch):
    """The last Triton launch that `step` makes, which can then be repeated with any binary."""

    def __init__(self, step, marks=()):
        with internals.hooked(self):
            self.result = step()
        compiled = self.call.compiled
        self.shape = compiled.shape(self.call.grid)
        (self.kernel,) = kernels_of(Cubin(compiled.cubin))
        self.ownership = resolve(self.kernel, compiled.ptx, marks, loaded=compiled.sources())
        self.marks = marks
        self.owners = self.ownership.owners
        self.windows = windows.choose(self.kernel, self.owners)

    def run_clean(self):
        self.call.replay(self.call.function)

    def probed(self, chosen=None, *, timed=None, uniform=False):
        """A variant as `argus run` makes it, by default with all regions."""
        chosen = chosen or self.windows
        timed = timed or chosen.names
        # An allocation of its own, so that compute-sanitizer sees a store that misses it.
        size = record.buffer_bytes(self.shape, len(columns_for(chosen, timed)))
        address = local().call("cuMemAlloc_v2", WORD, size)
        local().call("cuMemsetD8_v2", address, 0, size)
        patch = splice(self.kernel, chosen, timed, self.shape, address, uniform=uniform)
        return Probed(self, patch, address, self.call.compiled.load(patch.image, torch.cuda.current_device())[1])

    @functools.cached_property
    def spare(self):
        return spare_registers.find(self.kernel, self.shape)

    @functools.cached_property
    def region_windows(self):
        return RegionWindows(self.kernel, self.owners, self.windows.names, self.spare)

    def traced(self, *, ptx=False, **limits):
        """A trace of all regions, as `argus run` makes it."""
        if not ptx:
            return Tracer(self, builders.spliced(self.kernel, self.region_windows.plan(), self.spare), **limits)
        compiled = self.call.compiled
        regions = statement_regions(compiled.ptx, self.kernel, self.marks, compiled.sources())
        builder = builders.in_ptx(self.kernel, compiled.ptx, compiled.assembler, regions, regions.names)
        return Tracer(self, builder, **limits)

    def other_variants(self):
        """The variant for `waits`, and that for the `completion` of each region with asynchronous work."""
        plans = {"waits": plan_waits(self.region_windows)}
        for region in self.windows.names:
            if forced_waits.has_asynchronous_work(self.kernel, self.owners, region):
                with contextlib.suppress(Declined):  # at an occupancy edge no register may be idle beside its loads
                    plans[f"completion of {region}"] = forced_waits.plan_forced_waits(
                        self.kernel, self.owners, region, self.spare
                    )
        return [(name, Tracer(self, builders.spliced(self.kernel, plan, self.spare))) for name, plan in plans.items()]


class Tracer:
    """A variant with a buffer of its own, sized by a counting run unless the `capacity` is given."""

    def __init__(self, held, builder, limit_bytes=1 << 28, capacity=None, ctas=None):
        self.held, self.builder, self.address, ctas = held, builder, None, ctas or range(held.shape.ctas)
        count = builders.Count(capacity)
        if capacity is None:
            self._load(builder.counting(held.shape, ctas, limit_bytes), EMPTY_WINDOWS)
            self.run()
            count = builder.counted(self.buffer(), self.layout)
        self.probe_cycles = count.probe_cycles
        self._load(builder.sized(held.shape, ctas, count, limit_bytes), 0)
        self.probes, self.instructions = self.variant.probes, held.kernel.flow.body_end
        pairs = zip(held.owners, builder.windows or (), strict=False)
        self.foreign_instructions = sum(not o.may_be(label) for o, label in pairs) if builder.windows else None

    def _load(self, layout, empty_windows):
        if self.address:
            local().call("cuMemFree_v2", self.address)
        self.layout, self.address = layout, allocate_buffer(layout.buffer_bytes)
        local().call("cuMemsetD8_v2", self.address, 0, layout.buffer_bytes)
        self.variant = self.builder.build(layout, self.address, empty_windows)
        self.function = self.held.call.compiled.load(self.variant.image, torch.cuda.current_device())[1]

    def run(self):
        self.held.call.replay(self.function)

    def buffer(self):
        return _read(self.address, self.layout.buffer_bytes)

    def slices(self):
        return decode(self.buffer(), self.layout, self.variant.points)


def _read(address, size_bytes):
    torch.cuda.synchronize()
    host = torch.empty(size_bytes, dtype=torch.uint8)
    local().call("cuMemcpyDtoH_v2", host.data_ptr(), address, size_bytes)
    return host.numpy().tobytes()


@dataclass
class Probed:
    held: Held
    patch: Patch
    address: int
    function: int

    def run(self):
        self.held.call.replay(self.function)

    def records(self):
        return record.decode(_read(self.address, self.patch.buffer_bytes), self.held.shape, len(self.patch.columns))


def interleaved_us(kernel_names, contenders, rounds, lead_ins=0):
    """CUPTI's kernel time of each contender, in rounds whose order rotates. Each launch starts on an idle GPU.

    Each contender launches one of the `kernel_names`, which are separated by spaces.
    `lead_ins` launches that don't count come before each that does, so that no contender inherits another's caches.
    """
    names, order = list(contenders), []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _, name in rotating(names, rounds):
            for _ in range(lead_ins + 1):
                contenders[name]()
                torch.cuda.synchronize()
                time.sleep(0.002)
                order.append(name)
    events = [e for e in profile.events() if re.match(r"(?:void )?(\w*)", e.name)[1] in kernel_names.split()]
    events.sort(key=lambda e: e.time_range.start)
    times = {name: [] for name in names}
    for name, event in zip(order, events, strict=True):
        times[name].append(event.device_time)
    return {name: launches[lead_ins :: lead_ins + 1] for name, launches in times.items()}
