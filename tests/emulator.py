"""Runs the probes of a spliced trace or of totals from their disassembly, and skips the kernel's own instructions.

It shows where records go and what they hold. It knows nothing of timing, and its clocks are made up.
"""

import collections
import functools
import re

import numpy as np

from argus.binary.elf import Cubin
from argus.binary.kernel import kernels_of
from argus.languages.tag_stores import stored_by

WORD = 0xFFFFFFFF
CYCLES_PER_NS = 2


class Emulator:
    """Each loop of the kernel runs `trips` times. Other branches fall through."""

    def __init__(self, parent, image, shape, buffer_bytes, address, trips):
        (self.kernel,) = kernels_of(Cubin(image))
        self.shape, self.address, self.trips = shape, address, trips
        self.memory = np.zeros(buffer_bytes // 4, "<u4")
        theirs = iter(i for i in parent.instructions)
        self.is_probe, expected = [], next(theirs)
        for instruction in self.kernel.instructions:
            is_own = expected and (instruction.guard, instruction.opcode) == (expected.guard, expected.opcode)
            is_own = is_own and (
                instruction.references
                or instruction.operands.replace(".reuse", "") == expected.operands.replace(".reuse", "")
            )
            self.is_probe.append(not is_own)
            expected = next(theirs, None) if is_own else expected

    def launch(self, start_clock=0):
        """A register is an array, with a value for each warp."""
        (x, y, _), shape = self.shape.grid, self.shape
        cta, warp = np.divmod(np.arange(shape.warps, dtype=np.uint64), np.uint64(shape.warps_per_cta))
        special = {"CTAID.X": cta % x, "CTAID.Y": cta // x % y, "CTAID.Z": cta // x // y}
        special |= {"TID.X": warp * 32 + 5, "VIRTUALSMID": cta % 3}
        self.values, self._zeros, first_clocks = {}, np.zeros_like(cta), start_clock + 1000 * cta
        tag_after = functools.cache(self._tag_after)
        for step, at in enumerate(self._path(), 1):
            instruction = self.kernel.instructions[at]
            if self.is_probe[at] and instruction.mnemonic != "BRA":
                self._passes = self._zeros == 0
                if stored := tag_after(at):
                    self._set(instruction.operands.partition(",")[0], self._zeros + stored[0])
                    continue
                if instruction.guard:
                    self._passes = self.values[instruction.guard[1:]]
                if self._passes.any():
                    self._execute(instruction, special, first_clocks + 10 * step)
        return self.memory.tobytes()

    def _path(self):
        taken, at = collections.Counter(), 0
        while (instruction := self.kernel.instructions[at]).opcode != "EXIT" or instruction.guard:
            yield at
            at += 1
            if instruction.mnemonic == "BRA" and instruction.references[0] < at:
                taken[at] += 1
                at = instruction.references[0] if taken[at] % self.trips else at
            elif instruction.mnemonic == "BRA" and not instruction.is_conditional:
                at = instruction.references[0]

    def _tag_after(self, at):
        """For the copy of a tag's register. The kernel doesn't run, so a tag's value is its offset."""
        stored = (
            stored_by(self.kernel.instructions[self.is_probe.index(False, at)]) if False in self.is_probe[at:] else None
        )
        copy = self.kernel.instructions[at]
        return stored if stored and copy.opcode == "MOV" and copy.operands.endswith(f", R{stored[1]}") else None

    def _value(self, text):
        if text.startswith("-") and "R" in text:
            return -self._value(text[1:]) & WORD
        if text.endswith("RZ") or "0x" in text:
            return self._zeros + (0 if text.endswith("RZ") else int(text, 16) & WORD)
        return self.values[text]

    def _pair(self, name):
        file, number = re.fullmatch(r"(\D+)(\d+)", name).groups()
        return self.values[name] | self.values[f"{file}{int(number) + 1}"] << 32

    def _write(self, name, value):
        self.values[name] = value if self._passes.all() else np.where(self._passes, value, self.values.get(name, 0))

    def _set(self, name, value, words=1):
        file, number = re.fullmatch(r"(\D+)(\d+)", name).groups()
        for word in range(words):
            self._write(f"{file}{int(number) + word}", value >> 32 * word & WORD)

    def _execute(self, instruction, special, clock):
        mnemonic, (to, *rest) = instruction.mnemonic, instruction.operands.split(", ")
        if mnemonic == "CS2R":
            self._set(to, clock if "CLOCK" in rest[0] else clock // CYCLES_PER_NS + (1 << 60), 2)
        elif mnemonic == "S2UR":
            self._set(to, clock)
        elif mnemonic == "S2R":
            self._set(to, special[rest[0].removeprefix("SR_")])
        elif mnemonic == "STG":
            pair, offset = re.fullmatch(r"\[(?:RZ.U32\+)?(U?R\d+)(?:\.64)?\+?(\w*)\]", to).groups()
            address = self._pair(pair)
            first = (address[self._passes].astype(np.int64) + int(offset or "0", 16) - self.address) // 4
            for word in range(instruction.access_bits // 32):
                assert first.min() >= 0 and first.max() + word < len(self.memory), "a store missed the buffer"
                self.memory[first + word] = self.values[f"R{int(rest[0][1:]) + word}"][self._passes]
        elif mnemonic.endswith("SETP"):
            a, b = map(self._value, rest[1:3])
            already = "OR" in instruction.modifiers and self.values[rest[3]]
            self._write(to, already | (a <= b if "LE" in instruction.modifiers else a >= b))
        elif mnemonic not in ("NOP", "DEPBAR", "WARPGROUP"):
            v = [self._value(operand) for operand in rest if operand != "!UPT"]
            if mnemonic == "IMAD":
                is_wide = "WIDE" in instruction.modifiers
                self._set(to, v[0] * v[1] + (self._pair(rest[2]) if is_wide and rest[2] != "RZ" else v[2]), 1 + is_wide)
            elif mnemonic == "USHF":
                self._set(to, -(v[2] >> 31))
            elif mnemonic == "ULOP3":
                self._set(to, v[0] & v[1])
            elif mnemonic.endswith("LEA"):
                self._set(to, (v[0] << v[2]) + v[1])
            else:
                self._set(to, v[2] >> v[1] if mnemonic == "SHF" else sum(v))
