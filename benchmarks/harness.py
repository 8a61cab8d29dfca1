"""What the GPU benchmarks and tests share: holding a launch, probing it by hand, and timing kernels with CUPTI."""

import importlib.util
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from argus.binary.elf import Cubin
from argus.binary.kernel import kernels_of
from argus.binary.ownership import resolve
from argus.probes import record, windows
from argus.probes.splice import Patch, columns_for, splice
from argus.toolchain import cuda, triton_internals

ROOT = Path(__file__).resolve().parent.parent


def load_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def example(name):
    return load_module(ROOT / "examples" / f"{name}.py")


class Held:
    """The last Triton launch that `step` makes, which can then be repeated with any binary."""

    def __init__(self, step, marks=()):
        with triton_internals.hooked(self):
            self.result = step()
        compiled = self.call.compiled
        self.shape = compiled.shape(self.call.grid)
        (self.kernel,) = kernels_of(Cubin(compiled.cubin))
        self.ownership = resolve(self.kernel, compiled.ptx, marks, loaded=compiled.sources())
        self.owners = self.ownership.owners
        self.windows = windows.choose(self.kernel, self.owners)

    def launch(self, call):
        self.call = call
        call.proceed()

    def pinned(self, problem):
        return None

    def tuned(self, problem, choice):
        pass

    def run_clean(self):
        self.call.replay(self.call.function)

    def probed(self, chosen=None, *, timed=None, uniform=False):
        """A variant as `argus run` makes it, by default with all regions."""
        chosen = chosen or self.windows
        timed = timed or chosen.names
        # An allocation of its own, so that compute-sanitizer sees a store that misses it.
        size = record.buffer_bytes(self.shape, len(columns_for(chosen, timed)))
        address = int(cuda.call("cuMemAlloc", size))
        cuda.call("cuMemsetD8", address, 0, size)
        patch = splice(self.kernel, chosen, timed, self.shape, address, uniform=uniform)
        return Probed(self, patch, address, self.call.compiled.load(patch.image, torch.cuda.current_device())[1])


@dataclass
class Probed:
    held: Held
    patch: Patch
    address: int
    function: int

    def run(self):
        self.held.call.replay(self.function)

    def records(self):
        torch.cuda.synchronize()
        host = torch.empty(self.patch.buffer_bytes, dtype=torch.uint8)
        cuda.call("cuMemcpyDtoH", host.data_ptr(), self.address, self.patch.buffer_bytes)
        return record.decode(host.numpy().tobytes(), self.held.shape, len(self.patch.columns))


def interleaved_us(kernel_name, contenders, rounds, lead_ins=0):
    """CUPTI's kernel time of each contender, in rounds whose order rotates. Each launch starts on an idle GPU.

    `lead_ins` launches that don't count come before each that does, so that no contender inherits another's caches.
    """
    names, order = list(contenders), []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for number in range(rounds):
            for name in names[number % len(names) :] + names[: number % len(names)]:
                for _ in range(lead_ins + 1):
                    contenders[name]()
                    torch.cuda.synchronize()
                    time.sleep(0.002)
                    order.append(name)
    events = sorted((e for e in profile.events() if e.name == kernel_name), key=lambda e: e.time_range.start)
    times = {name: [] for name in names}
    for name, event in zip(order, events, strict=True):
        times[name].append(event.device_time)
    return {name: launches[lead_ins :: lead_ins + 1] for name, launches in times.items()}
