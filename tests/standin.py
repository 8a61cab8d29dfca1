"""Stand-ins for a program on a GPU and for Argus's worker, to test Argus's side of a job without one.

They speak the protocol with a really compiled kernel. Their durations and cycles are made up, and only test
how runs are planned, matched and stored. Spliced traces are emulated, with `trips` passes of each loop. A launch's
parameters are the program's options, and so reach the worker.

python standin.py CUBIN [key=value ...]
python standin.py --worker SOCKET
"""

import contextlib
import functools
import json
import os
import signal
import struct
import sys
import time
from pathlib import Path

from argus.binary.elf import Cubin
from argus.binary.kernel import code_hash, kernels_of
from argus.model.launches import Allocation, LaunchKey, Shape
from argus.target import protocol as p
from argus.target.channel import Channel, SocketLink
from argus.target.selection import Selector
from argus.target.staging import DATA_AT, HEADER
from argus.toolchain.cuda import Gpu

SHAPE = Shape((4, 2, 1), (256, 1, 1), 128 * 1024)
WORKER = [sys.executable, __file__, "--worker"]
GHZ, GAPS_NS = 1.75, 3000
MEMORY = (Allocation(4096, 1, 1), Allocation(1024, 2, 3))


@functools.cache
def emulated(cubin, image, shape, buffer_bytes, trips):
    from emulator import Emulator  # here, since it takes numpy, which most of these processes don't need

    (parent,) = kernels_of(Cubin(cubin.read_bytes()))
    if parent.cubin.sm != 90:
        return bytes(buffer_bytes)
    return Emulator(parent, image, shape, buffer_bytes, p.BUFFER_ADDRESS, trips).launch()


@functools.cache
def clock_reads(image):
    """How many there are, and whether they go to vector registers."""
    (kernel,) = kernels_of(Cubin(image))
    reads = sum("SR_CLOCKLO" in instruction.operands for instruction in kernel.instructions)
    return reads, any(i.text.startswith("CS2R") and "CLOCK" in i.text for i in kernel.instructions)


def land(staging, data=b"", duration_ns=0):
    with open(staging.path, "r+b") as file:
        os.pwrite(file.fileno(), data, staging.offset + DATA_AT)
        os.pwrite(file.fileno(), HEADER.pack(staging.ticket, staging.ticket, 0, 0, duration_ns), staging.offset)


def spans(durations_ns, ghz=GHZ):
    return tuple(p.Elapsed(GAPS_NS * GHZ + each * ghz, GAPS_NS + each) for each in durations_ns)


class StandInHandle:
    def __init__(self, cubin, options, shape, number):
        self.cubin, self.options, self.shape, self.number = Path(cubin), options, shape, number
        self.clean_ns = float(options.get("clean_ns", 100_000))
        self.rounds = int(options.get("rounds", 1))
        self.faults_below = float(options.get("faults_below", 0))
        self.trips = int(options.get("trips", 3)) + number * int(options.get("more_trips", 0))

    def execute(self, command):
        match command:
            case p.Describe():
                ptx = self.cubin.with_suffix(".ptx").read_text()
                assembler = tuple(filter(None, self.options.get("assembler", "").split(",")))
                return p.Code(self.cubin.read_bytes(), ptx, (), assembler)
            case p.Survey() if "shared" in self.options:
                return p.Refused("it reaches the host's memory")
            case p.Survey():
                arguments = p.Arguments(json.dumps([str(self.cubin), self.options, self.number]).encode(), (), b"", {})
                size_bytes = int(self.options.get("mib", 0)) << 20 or 4096
                return p.Surveyed(arguments, (p.Stretch(1 << 40, size_bytes),), 64 << 30)
            case p.Copy(_, staging):
                if "never_lands" not in self.options:
                    land(staging)
                return p.Queued()
            case p.RunProbed() if self.number < int(self.options.get("busy_until", 0)):
                return p.Refused("the GPU was never idle", for_now=True)
            case p.RunProbed(variant, staging):
                land(staging, self.outcome(variant).records, int(self.clean_ns))
                return p.Queued(1, 1)
            case p.Check():
                return p.Checked("it left other bytes" * (self.number >= int(self.options.get("untrusted_from", 999))))
            case p.Overwrite() | p.AskIdle():
                return p.Done()
            case p.Replay(variants) if any(self.code_share(v) < self.faults_below for v in variants):
                return p.Refused("an illegal address", is_fault=True)
            case p.Replay(variants):
                rounds = 5 * (1 if any(each.buffer_bytes for each in variants) or not variants else self.rounds)
                fitting = int(self.options.get("clean_fits", 1))
                clean = p.Outcome((self.clean_ns,) * rounds, ((1, 3),) * 3, ctas_per_sm=fitting)
                return p.Replayed(MEMORY, 2000.0, clean, tuple(map(self.outcome, variants)), "idle" in self.options)
            case p.Clock() if "clocks_fault" in self.options:
                return p.Refused("an illegal address", is_fault=True)
            case p.Clock(variants):
                control, variant = (self.outcome(each).durations_ns for each in variants)
                others = spans(control), spans(variant, float(self.options.get("variant_ghz", GHZ)))
                return p.Clocked(32, spans([0] * len(control)), spans([self.clean_ns] * len(control)), others)
            case p.Try(variant):
                return p.Tried(self.outcome(variant).records)
            case p.Count():
                return p.Tried(b"", MEMORY)

    def code_share(self, variant):
        """A what-if, which alone writes no buffer, takes time in proportion to its code."""
        if variant.buffer_bytes:
            return 1
        return Cubin(variant.image).kernels[0].size / Cubin(self.cubin.read_bytes()).kernels[0].size

    def outcome(self, variant):
        if not variant.buffer_bytes:
            saved = (1 - self.code_share(variant)) * float(self.options.get("whatif_speed", 1))
            time_ns = self.clean_ns * (1 - saved) - float(self.options.get("variants_gain_ns", 0))
            time_ns -= float(self.options.get("carveout_gain_ns", 0)) * (variant.carveout_percent or 0)
            return p.Outcome(tuple(time_ns + 10 * step for step in (0, 1, -1, 2, -2) * self.rounds), ctas_per_sm=1)
        digests = ((1, 4 if "corrupt" in self.options else 3),) * 2
        if not variant.record_words:
            records = emulated(self.cubin, variant.image, self.shape, variant.buffer_bytes, self.trips)
            return p.Outcome((self.clean_ns,) * 5, digests, ((),), records, 1)
        record = [100] * variant.record_words
        reads, is_vector = clock_reads(variant.image)
        if is_vector:
            reads *= 1 + ("vector_is_dear" in self.options)
            record[1] = int(self.options.get("first_by_vector", 100))
        elif "corrupt_uniform" in self.options:
            digests = ((1, 4),) * 2
        duration_ns = self.clean_ns * (1 + float(self.options.get("cost_per_probe", 0)) * reads)
        totals = tuple(word * self.shape.warps for word in record[1:])
        records = struct.pack(f"<{len(record)}I", *record) * self.shape.warps
        return p.Outcome((duration_ns,) * 5, digests, (totals,), records, 1)


def work(path):
    channel = Channel.to(path)
    with contextlib.suppress(ConnectionError):
        while True:
            if isinstance(command := channel.receive(), p.Open):
                cubin, options, number = json.loads(command.arguments.parameters)
                handle = StandInHandle(cubin, options, command.shape, number)
            channel.send(p.Done() if isinstance(command, p.Begin | p.Open) else handle.execute(command))


def main(cubin, options):
    link = SocketLink(os.environ[p.SOCKET_VARIABLE])
    selector, again = Selector(link.settings), not link.settings.picks
    parsed = Cubin(cubin.read_bytes())
    name = parsed.kernels[0].name
    code = "edited" if Path("recompiled").exists() else code_hash(parsed, name)
    print(f"the program's output, with pins {link.settings.tuning}", flush=True)
    link.send(p.Tuned("problem", "second choice" if again else "first choice"))
    link.send(p.Seen(name))
    grid = (int(options["ctas"]), 1, 1) if "ctas" in options else SHAPE.grid
    shared_bytes = int(options.get("shared_bytes", SHAPE.shared_bytes))
    shape = Shape(grid, kernels_of(parsed)[0].block, shared_bytes)
    for number in range(int(options.get("launches", 6))):
        if options.get("crash_at") == str(number):
            raise ValueError("the user's own mistake")
        if options.get("kill_at") == str(number):
            os.kill(os.getpid(), signal.SIGKILL)
        if (fault := Path(f"fault-at-{number}")).exists():  # in this execution only
            action = fault.read_text()
            fault.unlink()
            exec(action)
        if options.get("start_at") == str(number):
            selector.restart()
            link.send(p.Started(0))
        while options.get("hang_at") == str(number):
            print("the program hangs", flush=True)
            time.sleep(1)
        host = f"part{number // int(options['part'])}" if "part" in options else options.get("host", "")
        key = LaunchKey(0, 0, host, name, grid, "2048", 0)
        tags = (("layer", number % int(options["layers"])),) if "layers" in options else ()
        tags = tags if number >= int(options.get("untagged", 0)) else ()
        if pick := selector.pick(key, 0, shape, code, tags):
            reached = p.Reached(pick.launch, "build", pick.warm_up, Gpu("stand-in", 90, "0", 4, "GPU-0"), "0")
            if link.send(reached, StandInHandle(cubin, options, shape, number)):
                selector.again(pick)
    link.send(p.Ended(selector.coverage, ()))


if __name__ == "__main__" and sys.argv[1] == "--worker":
    work(sys.argv[2])
elif __name__ == "__main__":
    main(Path(sys.argv[1]), dict(word.partition("=")[::2] for word in sys.argv[2:]))
