"""Weaves clock probes between a kernel's instructions.

A probe is `now = clock; total += now - last; last = now`. Only the read stays at the window's edge. The other two
follow once its result is ready, in the shadow of the kernel's own instructions, so the warp seldom waits for them.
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
from argus.probes.windows import Windows, closed_sites

# How long `S2UR` is given before its scoreboard is waited for. Waiting sooner is safe, but stalls.
_UNIFORM_READ_CYCLES = 40
_BRANCH_CYCLES = 5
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
        self._scratch = resources.record_writer_registers(kernel, registers)
        self._closed = closed_sites(kernel)
        self._out = Woven()
        self._reading: _Reading | None = None
        self._since_barrier_cycles = BARRIER_SHADOW_CYCLES
        self._exits: dict[int, list[int]] = {}

    def weave(self, shape: Shape, address: int) -> Woven:
        flow, out = self._kernel.flow, self._out
        for total in self._registers.totals:
            zero = op.URZ if self._registers.uniform else op.RZ
            self._insert(scheduled(op.copy(total, zero, uniform=self._registers.uniform), 1))
        self._read(None, 0)
        for instruction in self._kernel.instructions[: flow.body_end]:
            self._before(instruction)
            if instruction.mnemonic == "EXIT":
                self._exits.setdefault(self._totals[instruction.index], []).append(len(out.words))
                self._insert(op.branch_instead_of(instruction.word, conditional=instruction.is_conditional))
            self._keep(instruction)
        self._settle()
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
            self._settle()
            self._out.landings[index] = len(self._out.words)
            current = self._landing_totals[index]
        if current not in (None, self._totals[index]):
            self._read(current, index)
        if (reading := self._reading) and index not in self._closed:
            ripe = reading.age_cycles >= (_UNIFORM_READ_CYCLES if self._registers.uniform else RESULT_LATENCY_CYCLES)
            # Up to the next place where something may be inserted, nothing may branch or take the scoreboard.
            ahead = [instruction]
            while ahead[-1].index + 1 in self._closed:
                ahead.append(self._kernel.instructions[ahead[-1].index + 1])
            if ripe or any(i.mnemonic in _CONTROL_FLOW or reading.scoreboard in i.sets_scoreboards for i in ahead):
                self._settle()

    def _read(self, total: int | None, index: int) -> None:
        self._settle()
        if self._since_barrier_cycles < BARRIER_SHADOW_CYCLES:
            self._insert(scheduled(op.nop(), BARRIER_SHADOW_CYCLES - self._since_barrier_cycles))
        if self._registers.uniform:
            scoreboard = self._quietest_scoreboard(index)
            word = op.read_special(self._registers.now, Special.CLOCKLO, uniform=True)
            self._reading = _Reading(total, scoreboard, 0)
            self._insert(scheduled(word, 1, write=scoreboard))
        else:
            self._reading = _Reading(total, None, 0)
            self._insert(scheduled(op.read_clock(self._registers.now), 1))

    def _quietest_scoreboard(self, index: int) -> int:
        """Sharing a scoreboard is safe, but a probe would then wait for the kernel's loads."""
        pending = self._kernel.flow.pending_scoreboards[index]
        ahead = self._kernel.instructions[index : index + _UNIFORM_READ_CYCLES]

        def free_for(scoreboard: int) -> int:
            users = (n for n, i in enumerate(ahead) if scoreboard in i.sets_scoreboards | i.waits_scoreboards)
            return next(users, len(ahead))

        return min(self._scoreboards, key=lambda scoreboard: (scoreboard in pending, -free_for(scoreboard)))

    def _settle(self) -> None:
        """Finishes the probe whose clock was read last."""
        reading, registers = self._reading, self._registers
        if reading is None:
            return
        if reading.age_cycles < RESULT_LATENCY_CYCLES:
            self._insert(scheduled(op.nop(), RESULT_LATENCY_CYCLES - reading.age_cycles))
        self._reading = None
        words = [op.copy(registers.last, registers.now, uniform=registers.uniform)]
        if reading.total is not None:
            words.insert(0, op.add_difference(reading.total, registers.now, registers.last, uniform=registers.uniform))
        for word in words:
            self._insert(scheduled(word, 1, wait=0 if reading.scoreboard is None else 1 << reading.scoreboard))

    def _ending(self, shape: Shape, address: int) -> None:
        """Each exit closes its window and then joins the one record writer."""
        out, onward = self._out, []
        for number, (total, branches) in enumerate(self._exits.items(), 1):
            out.branches |= dict.fromkeys(branches, len(out.words))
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
        if resources.reads_unguarded(instruction).intersection(self._scratch):
            word = resources.guarded(word, self._scoreboards[0])
        self._out.positions.append(len(self._out.words))
        if instruction.mnemonic == "BAR":
            self._since_barrier_cycles = 0
        self._append(word, instruction.index)

    def _insert(self, word: int) -> None:
        if self._out.words:  # the operand cache would hand the probe's registers to the next instruction
            self._out.words[-1] = REUSE.put(self._out.words[-1], 0)
        self._append(word, None)

    def _append(self, word: int, origin: int | None) -> None:
        self._out.words.append(word)
        self._out.origins.append(origin)
        cycles = max(STALL.get(word), 1)
        self._since_barrier_cycles += cycles
        if self._reading:
            self._reading.age_cycles += cycles
