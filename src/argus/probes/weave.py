"""Weaves clock probes between a kernel's instructions.

A probe is `now = clock; total += now - last`. Only the read stays at the window's edge. The addition follows once the
reading is ready, in the shadow of the kernel's own instructions, so the warp seldom waits for it. Two registers take
turns as `now` and `last`; wherever control flow forks or joins, the first of them is `last`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from argus.binary.kernel import Kernel
from argus.binary.sass import BARRIER_SHADOW_CYCLES, REUSE, STALL, Instruction
from argus.model.launches import Shape
from argus.probes import encoding as op
from argus.probes import record, resources
from argus.probes.addresses import Declined
from argus.probes.encoding import RESULT_LATENCY_CYCLES, Special, scheduled
from argus.probes.resources import Registers
from argus.probes.sites import closed_sites, slow_scoreboards
from argus.probes.windows import Windows

# How long `S2UR` is given before its scoreboard is waited for. Waiting sooner is safe, but stalls.
_UNIFORM_READ_CYCLES = 40
_UNIFORM_ISSUE_CYCLES = 2
_BRANCH_CYCLES = 5
_CACHE_LINE_INSTRUCTIONS = 8
_LONG_LOOP_INSTRUCTIONS = 32
_CONTROL_FLOW = {"BRA", "BRX", "BRXU", "CALL", "EXIT", "BSYNC", "BREAK", "WARPSYNC", "YIELD", "BPT", "USETMAXREG"}


@dataclass
class Woven:
    """The new code, before addresses are fixed. `origins` has each word's old index, or None where it is a probe's."""

    words: list[int] = field(default_factory=list)
    origins: list[int | None] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    landings: dict[int, int] = field(default_factory=dict)
    branches: dict[int, int] = field(default_factory=dict)
    exit_at: int | None = None
    waits_for_loads: bool = False

    def landing(self, target: int) -> int:
        """Where a jump to the old index `target` now leads."""
        return self.landings.get(target, self.positions[target])


@dataclass
class _Reading:
    total: int | None
    scoreboard: int | None
    age_cycles: int


class Weaver:
    """`totals` gives the register of each window's total. Windows that share one have no probe between them."""

    def __init__(self, kernel: Kernel, windows: Windows, registers: Registers, totals: Mapping[str, int]) -> None:
        self._kernel, self._registers = kernel, registers
        self._totals = [totals[label] for label in windows.labels]
        self._landing_totals = {index: totals[label] for index, label in windows.landings.items()}
        self._scoreboards = resources.usable_scoreboards(kernel)
        if not self._scoreboards:
            raise Declined("every scoreboard counts asynchronous copies")
        self._issue_cycles = _UNIFORM_ISSUE_CYCLES if registers.uniform else 1
        self._scratch = resources.record_writer_registers(kernel, registers)
        self._closed = closed_sites(kernel)
        flow = kernel.flow
        loops = [(head, index) for index in range(flow.body_end) for head in flow.jumps(index) if head <= index]
        long = [(head, end) for head, end in loops if end - head >= _LONG_LOOP_INSTRUCTIONS and flow.loop_depths[head]]
        self._innermost_heads = {
            head for head, end in long if not any(head < other <= end for other, _ in long)
        } - self._closed
        self._slow, self._pending = slow_scoreboards(kernel), flow.pending_scoreboards(lambda _: True)
        self._out = Woven()
        self._reading: _Reading | None = None
        self._now, self._last = registers.clocks
        self._since_barrier_cycles: int | None = None
        self._exits: dict[int, list[int]] = {}

    def weave(self, shape: Shape, address: int) -> Woven:
        flow, out = self._kernel.flow, self._out
        for total in self._registers.totals:
            zero = op.URZ if self._registers.uniform else op.RZ
            self._insert(scheduled(op.copy(total, zero, uniform=self._registers.uniform), self._issue_cycles))
        self._read(None, 0)
        for instruction in self._kernel.instructions[: flow.body_end]:
            self._before(instruction)
            if instruction.mnemonic == "EXIT":
                self._exits.setdefault(self._totals[instruction.index], []).append(len(out.words))
                self._insert(op.branch_instead_of(instruction.word, conditional=instruction.is_conditional))
            self._keep(instruction)
        self._ending(shape, address)
        for instruction in self._kernel.instructions[flow.body_end :]:
            self._keep(instruction)
        return out

    def _before(self, instruction: Instruction) -> None:
        index, flow = instruction.index, self._kernel.flow
        current = self._totals[index - 1] if index and flow.falls_through(index - 1) else None
        if index in self._landing_totals:
            if current not in (None, self._landing_totals[index]):
                self._read(current, index)
            self._normalise()
            if index in self._innermost_heads:
                self._align(index)
            self._out.landings[index] = len(self._out.words)
            current = self._landing_totals[index]
        if current not in (None, self._totals[index]):
            self._read(current, index)
        if index in self._closed:
            return
        # Up to the next place where something may be inserted, nothing may branch or take the reading's scoreboard.
        ahead = [instruction]
        while ahead[-1].index + 1 in self._closed:
            ahead.append(self._kernel.instructions[ahead[-1].index + 1])
        if any(i.mnemonic in _CONTROL_FLOW for i in ahead):
            self._after_barrier()
            self._normalise()
        elif reading := self._reading:
            ripe = reading.age_cycles >= (_UNIFORM_READ_CYCLES if self._registers.uniform else RESULT_LATENCY_CYCLES)
            if ripe or any(reading.scoreboard in i.sets_scoreboards for i in ahead):
                self._settle()

    def _align(self, index: int) -> None:
        """Keeps a loop's place in its instruction-cache lines: moving that alone can change a kernel's time by 1%."""
        for _ in range((index - len(self._out.words)) % _CACHE_LINE_INSTRUCTIONS):
            self._insert(scheduled(op.nop(), 1))

    def _read(self, total: int | None, index: int) -> None:
        self._settle()
        self._after_barrier()
        if self._registers.uniform:
            scoreboard = self._quietest_scoreboard(index)
            word = op.read_special(self._now, Special.CLOCKLO, uniform=True)
            self._reading = _Reading(total, scoreboard, 0)
            self._out.waits_for_loads |= (
                scoreboard in self._slow[index] and self._kernel.instructions[index].mnemonic != "EXIT"
            )
            self._insert(scheduled(word, 1, write=scoreboard))
            self._insert(scheduled(op.nop(), 1))  # as ptxas does after every such read
        else:
            self._reading = _Reading(total, None, 0)
            self._insert(scheduled(op.read_clock(self._now), 1))

    def _after_barrier(self) -> None:
        """A warp that must wait at a barrier goes on with arithmetic, and with `CS2R`. It stops at a `NOP`."""
        if self._since_barrier_cycles is None:
            return
        if self._since_barrier_cycles < BARRIER_SHADOW_CYCLES:
            self._insert(scheduled(op.nop(), BARRIER_SHADOW_CYCLES - self._since_barrier_cycles))
        if not self._registers.uniform:
            self._insert(scheduled(op.nop(), 1))
        self._since_barrier_cycles = None

    def _quietest_scoreboard(self, index: int) -> int:
        """Sharing a scoreboard is safe, but a probe would then wait for the kernel's loads."""
        slow, pending = self._slow[index], self._pending[index]
        ahead = self._kernel.instructions[index : index + _UNIFORM_READ_CYCLES]

        def free_for(scoreboard: int) -> int:
            users = (n for n, i in enumerate(ahead) if scoreboard in i.sets_scoreboards | i.waits_scoreboards)
            return next(users, len(ahead))

        return min(self._scoreboards, key=lambda number: (number in slow, number in pending, -free_for(number)))

    def _settle(self) -> None:
        """Finishes the probe whose clock was read last."""
        reading, registers = self._reading, self._registers
        if reading is None:
            return
        if reading.age_cycles < RESULT_LATENCY_CYCLES:
            self._insert(scheduled(op.nop(), RESULT_LATENCY_CYCLES - reading.age_cycles))
        self._reading = None
        wait = 0 if reading.scoreboard is None else 1 << reading.scoreboard
        if reading.total is not None:
            word = op.add_difference(reading.total, self._now, self._last, uniform=registers.uniform)
            self._insert(scheduled(word, self._issue_cycles, wait=wait))
        elif wait:
            self._insert(scheduled(op.nop(), 1, wait=wait))
        self._now, self._last = self._last, self._now

    def _normalise(self) -> None:
        self._settle()
        first, second = self._registers.clocks
        if self._last != first:
            self._insert(scheduled(op.copy(first, second, uniform=self._registers.uniform), self._issue_cycles))
            self._last, self._now = first, second

    def _ending(self, shape: Shape, address: int) -> None:
        """Each exit closes its window and then joins the one record writer."""
        out, onward = self._out, []
        for number, (total, branches) in enumerate(self._exits.items(), 1):
            out.branches |= dict.fromkeys(branches, len(out.words))
            self._last, self._now = self._registers.clocks
            self._read(total, out.origins[branches[0] + 1] or 0)
            self._settle()
            if number < len(self._exits):
                onward.append(len(out.words))
                self._insert(scheduled(op.branch(), _BRANCH_CYCLES))
        if not self._exits:
            raise Declined("it never exits")
        out.branches |= dict.fromkeys(onward, len(out.words))
        for word in record.writer(shape, self._registers, self._scratch, address, self._scoreboards[0]):
            self._insert(word)
        out.exit_at = len(out.words)
        self._insert(scheduled(op.exit_thread(), _BRANCH_CYCLES))

    def _keep(self, instruction: Instruction) -> None:
        word = instruction.word
        if resources.unguarded(instruction).intersection(self._scratch):
            word = resources.guard_field(instruction).put(word, self._scoreboards[0])
        self._out.positions.append(len(self._out.words))
        if instruction.mnemonic == "BAR":
            self._since_barrier_cycles = 0
        elif instruction.mnemonic.startswith(("LD", "ST")) and instruction.mnemonic != "LDC":  # it stops there too
            self._since_barrier_cycles = None
        self._append(word, instruction.index)

    def _insert(self, word: int) -> None:
        if self._out.words:  # the operand cache would hand the probe's registers to the next instruction
            self._out.words[-1] = REUSE.put(self._out.words[-1], 0)
        self._append(word, None)

    def _append(self, word: int, origin: int | None) -> None:
        self._out.words.append(word)
        self._out.origins.append(origin)
        cycles = max(STALL.get(word), 1)
        if self._since_barrier_cycles is not None:
            self._since_barrier_cycles += cycles
        if self._reading:
            self._reading.age_cycles += cycles
