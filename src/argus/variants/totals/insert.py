"""Inserts clock probes between a kernel's instructions.

A probe is `now = clock; total += now - last`. Only the read stays at the window's edge. The addition follows once the
reading is ready, in the shadow of the kernel's own instructions, so the warp seldom waits for it. Two registers take
turns as `now` and `last`; wherever control flow forks or joins, the first of them is `last`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from argus.binary.kernel import Kernel
from argus.isa import opcodes as ops
from argus.isa.instruction import Instruction
from argus.isa.sm90 import encoding as op
from argus.isa.sm90.encoding import Special, scheduled
from argus.isa.sm90.latencies import BRANCH_CYCLES, RESULT_LATENCY_CYCLES, UNIFORM_ISSUE_CYCLES
from argus.model.launches import Shape
from argus.variants import resources
from argus.variants.code_builder import CodeBuilder, NewCode
from argus.variants.divergence import may_exit_apart
from argus.variants.points import slow_scoreboards
from argus.variants.resources import Registers
from argus.variants.totals import record
from argus.variants.windows import Windows

# How long `S2UR` is given before its scoreboard is waited for. Waiting sooner is safe, but stalls.
_UNIFORM_READ_CYCLES = 40


@dataclass
class _Reading:
    total: int | None
    scoreboard: int | None
    at_cycles: int


class TotalsInserter:
    """`totals` gives the register of each window's total. Windows that share one have no probe between them.

    Uniform registers belong to the whole warp. Before it `switches` to other threads, a probe closes the window.
    """

    def __init__(
        self,
        kernel: Kernel,
        windows: Windows,
        registers: Registers,
        totals: Mapping[str, int],
        switches: Collection[int] = (),
    ) -> None:
        self._kernel, self._registers = kernel, registers
        self._switches = switches if registers.uniform else ()
        self._totals = [totals[label] for label in windows.labels]
        self._landing_totals = {index: totals[label] for index, label in windows.landings.items()}
        self._issue_cycles = UNIFORM_ISSUE_CYCLES if registers.uniform else 1
        self._scratch = resources.record_writer_registers(kernel, registers)
        self._builder = CodeBuilder(kernel, self._scratch)
        self._slow, self._pending = slow_scoreboards(kernel), kernel.flow.pending_scoreboards(lambda _: True)
        self._reading: _Reading | None = None
        self._now, self._last = registers.clocks
        self._exits: dict[int, list[int]] = {}

    def insert_probes(self, shape: Shape, address: int, empty_windows: int = 0) -> NewCode:
        """The first total also gets that many windows with nothing in them, at the kernel's entry."""
        builder = self._builder
        for total in self._registers.totals:
            zero = op.URZ if self._registers.uniform else op.RZ
            builder.insert(scheduled(op.copy(total, zero, uniform=self._registers.uniform), self._issue_cycles))
        self._read(None, 0)
        for _ in range(empty_windows):
            self._read(self._registers.totals[0], 0)
        for index, branch in builder.copy_body(self._before).items():
            self._exits.setdefault(self._totals[index], []).append(branch)
        self._ending(shape, address)
        return builder.finish()

    def _before(self, instruction: Instruction) -> None:
        index, flow, builder = instruction.index, self._kernel.flow, self._builder
        current = self._totals[index - 1] if index and flow.falls_through(index - 1) else None
        if index in self._landing_totals:
            if current not in (None, self._landing_totals[index]):
                self._read(current, index)
            self._normalise()
            builder.land(index)
            current = self._landing_totals[index]
        if current not in (None, self._totals[index]):
            self._read(current, index)
        elif index in self._switches and index not in builder.closed:
            self._read(self._totals[index], index)
        if index in builder.closed:
            return
        # Up to the next place where something may be inserted, nothing may branch or take the reading's scoreboard.
        if builder.ends_straight_code(index):
            builder.stop_at_barrier(stopper=not self._registers.uniform)
            self._normalise()
        elif reading := self._reading:
            needed_cycles = _UNIFORM_READ_CYCLES if self._registers.uniform else RESULT_LATENCY_CYCLES
            if builder.cycles - reading.at_cycles >= needed_cycles or any(
                reading.scoreboard in i.sets_scoreboards for i in builder.inseparable(index)
            ):
                self._settle()

    def _read(self, total: int | None, index: int) -> None:
        builder = self._builder
        self._settle()
        builder.stop_at_barrier(stopper=not self._registers.uniform)
        if self._registers.uniform:
            scoreboard = self._quietest_scoreboard(index)
            word = op.read_special(self._now, Special.CLOCKLO, uniform=True)
            self._reading = _Reading(total, scoreboard, builder.cycles)
            builder.out.waits_for_loads |= scoreboard in self._slow[index] and not self._kernel.instructions[
                index
            ].is_a(ops.EXIT)
            builder.insert(scheduled(word, 1, write=scoreboard))
            builder.insert(scheduled(op.nop(), 1))  # as ptxas does after every such read
        else:
            self._reading = _Reading(total, None, builder.cycles)
            builder.insert(scheduled(op.read_clock(self._now), 1))

    def _quietest_scoreboard(self, index: int) -> int:
        """Sharing a scoreboard is safe, but a probe would then wait for the kernel's loads."""
        slow, pending = self._slow[index], self._pending[index]
        ahead = self._kernel.instructions[index : index + _UNIFORM_READ_CYCLES]

        def free_for(scoreboard: int) -> int:
            users = (n for n, i in enumerate(ahead) if scoreboard in i.sets_scoreboards | i.waits_scoreboards)
            return next(users, len(ahead))

        return min(self._builder.scoreboards, key=lambda number: (number in slow, number in pending, -free_for(number)))

    def _settle(self) -> None:
        """Finishes the probe whose clock was read last."""
        reading, registers, builder = self._reading, self._registers, self._builder
        if reading is None:
            return
        builder.pause_until(reading.at_cycles + RESULT_LATENCY_CYCLES)
        self._reading = None
        wait = 0 if reading.scoreboard is None else 1 << reading.scoreboard
        if reading.total is not None:
            word = op.add_difference(reading.total, self._now, self._last, uniform=registers.uniform)
            builder.insert(scheduled(word, self._issue_cycles, wait=wait))
        elif wait:
            builder.insert(scheduled(op.nop(), 1, wait=wait))
        self._now, self._last = self._last, self._now

    def _normalise(self) -> None:
        self._settle()
        first, second = self._registers.clocks
        if self._last != first:
            self._builder.insert(scheduled(op.copy(first, second, uniform=self._registers.uniform), self._issue_cycles))
            self._last, self._now = first, second

    def _ending(self, shape: Shape, address: int) -> None:
        """Each exit closes its window and then joins the one record writer."""
        builder, out, onward = self._builder, self._builder.out, []
        for number, (total, branches) in enumerate(self._exits.items(), 1):
            out.branches |= dict.fromkeys(branches, len(out.words))
            self._last, self._now = self._registers.clocks
            self._read(total, out.origins[branches[0] + 1] or 0)
            self._settle()
            if self._registers.uniform and may_exit_apart(self._kernel):
                self._normalise()
            if number < len(self._exits):
                onward.append(len(out.words))
                builder.insert(scheduled(op.branch(), BRANCH_CYCLES))
        out.branches |= dict.fromkeys(onward, len(out.words))
        for word in record.writer(shape, self._registers, self._scratch, address, builder.scoreboards[0]):
            builder.insert(word)
