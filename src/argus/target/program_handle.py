"""Carries out commands at a launch of the program's. They only prepare what the agent then queues around it."""

from __future__ import annotations

import contextlib
from functools import cached_property

from argus.binary import variables
from argus.binary.elf import Cubin
from argus.model.errors import ArgusError
from argus.target import arguments, staging
from argus.target import protocol as p
from argus.target.additions import Addition, Clear, Move, Stamp
from argus.target.call import Call
from argus.target.context import Context, Postponed
from argus.target.memory import Extents, Shared
from argus.target.staging import Loan
from argus.toolchain.driver import WORD, Driver

_DELAY_NS = 200_000
_LOCAL_BYTES = 3
# A launch that needs more local memory than its context has makes the driver wait, and allocate.
_DEFAULT_STACK_BYTES = 1024
_SPARE_BYTES = 64 << 20


def places(driver: Driver, function: int, names: list[str]) -> dict[str, p.Range]:
    """Where the function's own copy of its module has these variables."""
    module = driver.call("cuFuncGetModule", WORD, function) if names else 0
    found = {name: driver.attempt("cuModuleGetGlobal_v2", WORD, WORD, module, name.encode() + b"\0") for name in names}
    return {name: (place[0], place[1]) for name, place in found.items() if place}


class ProgramHandle:
    """`addition` is what the commands have asked for, if anything."""

    def __init__(self, call: Call, context: Context) -> None:
        self._call, self._context, self._driver = call, context, context.driver
        self._extents = Extents(context.driver, context.device, call.storages, call.blocks)
        self.addition: Addition | None = None

    def execute(self, command: p.Command) -> p.Reply:
        try:
            return self._execute(command)
        except (ArgusError, RuntimeError, MemoryError) as error:  # Triton reports the driver's errors as RuntimeError
            return p.Refused(str(error), for_now=isinstance(error, Postponed))

    def _execute(self, command: p.Command) -> p.Reply:
        match command:
            case p.Describe(tags):
                return self._call.code(tags)
            case p.AskWritten():
                return self._call.written()
            case p.Survey(words):
                return self._survey(words)
            case p.AskIdle():
                with self._context.idle():
                    return p.Done()
            case p.Copy() if not self.addition:
                return self._copy(command)
            case p.RunProbed() if not self.addition:
                return self._run_probed(command)
        return p.Refused("the program's launch is made once, and never replayed")

    @cached_property
    def _arguments(self) -> p.Arguments:
        return self._call.arguments()

    @cached_property
    def _variables(self) -> dict[str, p.Range]:
        found = places(self._driver, self._call.function, variables.variables(Cubin(self._call.code(False).cubin)))
        for address, _ in found.values():
            self._extents.require_own(address)
        return found

    def _survey(self, words: tuple[int, ...]) -> p.Surveyed:
        call, context, extents = self._call, self._context, self._extents
        for address in (*(start for start, _ in call.storages), *self._arguments.words):
            extents.add(address)
        for address in words:
            with contextlib.suppress(Shared):  # it may be left over from other data. If not, the copy fails its check
                extents.add(address)
        memory = (
            *(p.Stretch(*place, variable=name) for name, place in self._variables.items()),
            *(p.Stretch(*each) for each in extents.found),
            *(p.Stretch(*each, is_blank=True) for each in call.scratch),
        )
        return p.Surveyed(self._arguments, memory, context.free_bytes, context.is_exclusive, context.is_guarded())

    def _copy(self, command: p.Copy) -> p.Queued:
        context, ranges = self._context, command.ranges
        addition = Addition(self._driver, context.pinned(command.staging), command.staging.ticket)
        stream = context.side_stream if command.aside else self._call.stream
        offsets = staging.offsets(ranges * 2)
        moves = [Move(addition.header + at, *each) for at, each in zip(offsets, ranges * 2, strict=False)]
        addition.before, addition.after = [*moves[: len(ranges)]], [] if command.aside else [*moves[len(ranges) :]]
        keep = (self._driver.integer("argus_keep", *each, addition.header, addition.ticket) for each in ranges)
        if context.is_guarded() and not all(keep):
            addition.abandon()
            raise Postponed("another thread was freeing its memory")
        if command.aside:
            addition.begin(stream)
            addition.end(stream)
        else:
            self.addition = addition
        return p.Queued()

    def _variant(self, image: bytes) -> int:
        """It shares the kernel's global variables, and is launched as the kernel would be."""
        driver, call, cubin = self._driver, self._call, Cubin(image)
        needs_bytes = 2 * sum(section.size for section in cubin.sections.values()) + _SPARE_BYTES
        image = variables.bound(cubin, {name: address for name, (address, _) in self._variables.items()})
        function = self._context.function(image, call.symbol, needs_bytes)
        arguments.configure(driver, function, arguments.settings_of(driver, call.function))
        own, clean = (driver.call("cuFuncGetAttribute", WORD, _LOCAL_BYTES, each) for each in (function, call.function))
        if own > max(clean, _DEFAULT_STACK_BYTES):
            raise ArgusError(f"a variant needs {own:,} bytes of local memory a thread, and the kernel {clean:,}")
        return function

    def _run_probed(self, command: p.RunProbed) -> p.Queued:
        driver, call, context, size_bytes = self._driver, self._call, self._context, command.variant.buffer_bytes
        if not context.is_guarded():
            raise ArgusError("probes in place of a launch need the process's CUPTI subscription")
        function = self._variant(command.variant.image)
        queued = p.Queued(*(arguments.ctas_per_sm(driver, each, call.shape) for each in (function, call.function)))
        if queued.ctas_per_sm < queued.clean_ctas_per_sm:  # its CTAs may be waiting for each other
            raise ArgusError(f"a variant fits {queued.ctas_per_sm} CTAs on an SM, not {queued.clean_ctas_per_sm}")
        constants = places(driver, function, variables.constants(Cubin(command.variant.image)))
        header, ticket = context.pinned(command.staging), command.staging.ticket
        match driver.integer("argus_buffer", p.BUFFER_ADDRESS, size_bytes, call.stream, header, ticket):
            case Loan.IN_USE:
                raise Postponed("the probes' buffer was still in use by an earlier launch")
            case Loan.NO_ROOM:
                sizes = f"{-(-size_bytes >> 20):,} MiB, and the GPU has {context.free_bytes >> 20:,} free"
                raise Postponed(f"the probes' buffer needs {sizes}, of which Argus leaves 256")
            case Loan.NO_ADDRESS:
                raise ArgusError(f"the probes' buffer can't be mapped at {p.BUFFER_ADDRESS:#x}")
        self.addition = addition = Addition(driver, header, ticket, variant=function)
        addition.before = [
            *(Move(at, self._variables[name][0], size, to_host=False) for name, (at, size) in constants.items()),
            Clear(p.BUFFER_ADDRESS, size_bytes),
            Stamp(context.stamp, _DELAY_NS, header + staging.START_AT),
        ]
        addition.after = [
            Stamp(context.stamp, 0, header + staging.END_AT),
            Move(header + staging.DATA_AT, p.BUFFER_ADDRESS, size_bytes),
        ]
        return queued
