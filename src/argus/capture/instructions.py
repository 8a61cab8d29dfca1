"""The table of a kernel's instructions. With it a capture renders without a disassembler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from argus.binary.kernel import Kernel
from argus.binary.sass import INSTRUCTION_BYTES, Instruction
from argus.model.regions import Owner
from argus.probes.windows import Windows

FILE = "instructions.parquet"
_SCHEMA = pa.schema(
    {
        "word": pa.binary(INSTRUCTION_BYTES),
        "guard": pa.string(),
        "opcode": pa.string(),
        "operands": pa.string(),
        "ptx_line": pa.int32(),
        "candidates": pa.list_(pa.string()),
        "method": pa.string(),
        "line": pa.string(),
        "windows": pa.list_(pa.string()),
        "predecessors": pa.list_(pa.int32()),
    }
)


@dataclass(frozen=True)
class Listed:
    """`windows` are those in which it runs: one, but for a subroutine called from several, and none for padding."""

    instruction: Instruction
    owner: Owner
    windows: tuple[str, ...]
    predecessors: tuple[int, ...]


def listing(kernel: Kernel, owners: Sequence[Owner], windows: Windows) -> list[Listed]:
    flow = kernel.flow
    running: list[set[str]] = [{label} for label in windows.labels] + [set() for _ in flow.code[flow.body_end :]]
    for call, label in enumerate(windows.labels):
        for index in flow.called_from(call):
            running[index].add(label)
    return [
        Listed(instruction, owner, tuple(sorted(labels)), tuple(before))
        for instruction, owner, labels, before in zip(flow.code, owners, running, flow.predecessors, strict=True)
    ]


def to_table(rows: Sequence[Listed]) -> pa.Table:
    def fields(row: Listed) -> tuple[object, ...]:
        i, owner = row.instruction, row.owner
        code = i.word.to_bytes(INSTRUCTION_BYTES, "little"), i.guard, i.opcode, i.operands, i.ptx_line
        return *code, owner.candidates, owner.method, owner.line, row.windows, row.predecessors

    return pa.table([list(column) for column in zip(*map(fields, rows), strict=True)], schema=_SCHEMA)


def from_table(table: pa.Table) -> list[Listed]:
    return [
        Listed(
            Instruction(
                index,
                int.from_bytes(row["word"], "little"),
                row["guard"],
                row["opcode"],
                row["operands"],
                (),
                row["ptx_line"],
            ),
            Owner(tuple(row["candidates"]), row["method"], row["line"]),
            tuple(row["windows"]),
            tuple(row["predecessors"]),
        )
        for index, row in enumerate(table.to_pylist())
    ]
