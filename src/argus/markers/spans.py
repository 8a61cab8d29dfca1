"""Finds the source ranges that the markers of one function name, from its syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from argus.model.errors import InputError, suggestion
from argus.model.names import region_name

Position = tuple[int, int]
END_OF_LINE = 1 << 30


@dataclass(frozen=True)
class Span:
    """A stretch of a region. One left early, or wrapped around a loop, has several, which share `opened`."""

    name: str
    opened: Position
    first: Position
    last: Position


@dataclass(frozen=True)
class Marker:
    kind: str
    name: str
    node: ast.Call


# By the last part of an imported name, since a library may pass Argus's markers on under its own.
_KINDS = {
    "region": "region",
    "begin": "begin",
    "end": "end",
    "scope": "region",
    "enter_scope": "begin",
    "exit_scope": "end",
}


def _start(node: ast.stmt | ast.expr) -> Position:
    return node.lineno, node.col_offset


def _stop(node: ast.stmt | ast.expr) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or END_OF_LINE


def _statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        yield statement
        if not isinstance(statement, ast.FunctionDef):
            yield from _statements(getattr(statement, "body", []) + getattr(statement, "orelse", []))


class SpanFinder:
    """`qualified` gives the dotted name that an expression was imported as; `constants` are module-level strings."""

    def __init__(self, file: str, qualified: Callable[[ast.expr], str | None], constants: dict[str, str]) -> None:
        self._file, self._qualified, self._constants = file, qualified, constants
        self._spans: list[Span] = []
        self._open: dict[str, tuple[Position, Position]] = {}
        self._begun: set[str] = set()
        self.crossing: set[str] = set()

    def find(self, function: ast.FunctionDef) -> list[Span]:
        self._block(function.body)
        for name, (opened, _) in self._open.items():
            raise InputError(
                f'{self._file}:{opened[0]}: unbalanced markers: begin("{name}") has no end. '
                f'Add argus.end("{name}") in the same function.'
            )
        return self._spans

    def _marker(self, node: ast.AST) -> Marker | None:
        call = node.value if isinstance(node, ast.Expr) else node
        if not isinstance(call, ast.Call) or not (imported := self._qualified(call.func)):
            return None
        # Markers are the only context managers that a kernel can have.
        if not (kind := _KINDS.get(imported.rpartition(".")[2], "region" if call is node else None)):
            return None
        argument = next(iter(call.args + [keyword.value for keyword in call.keywords]), None)
        name = argument.value if isinstance(argument, ast.Constant) else None
        if isinstance(argument, ast.Name):
            name = self._constants.get(argument.id)
        if not isinstance(name, str):
            raise InputError(
                f"{self._file}:{call.lineno}: this marker's name can't be read from the source. "
                "In a kernel, use a string literal or a module-level constant."
            )
        try:
            return Marker(kind, region_name(name), call)
        except InputError as error:
            raise InputError(f"{self._file}:{call.lineno}: {error}") from None

    def _block(self, block: list[ast.stmt]) -> None:
        for statement in block:
            if isinstance(statement, ast.Expr) and (marker := self._marker(statement)):
                self._call(marker)
            elif isinstance(statement, ast.With):
                for item in statement.items:
                    if marker := self._marker(item.context_expr):
                        self._spans.append(Span(marker.name, _start(marker.node), _stop(marker.node), _stop(statement)))
                self._block(statement.body)
            elif isinstance(statement, ast.If):
                self._branch(statement)
            elif isinstance(statement, ast.For | ast.While):
                self._loop(statement)

    def _call(self, marker: Marker) -> None:
        where, name = f"{self._file}:{marker.node.lineno}", marker.name
        if marker.kind == "region":
            raise InputError(
                f'{where}: region("{name}") marks nothing by itself. Write `with argus.region("{name}"):`.'
            )
        if marker.kind == "begin":
            if name in self._open:
                raise InputError(
                    f'{where}: unbalanced markers: "{name}" is still open from line {self._open[name][0][0]}. '
                    f'Add argus.end("{name}") before this.'
                )
            self._open[name] = (_start(marker.node), _stop(marker.node))
            self._begun.add(name)
        elif name in self._open:
            self._close(name, _start(marker.node))
        elif name not in self._begun:
            hint = suggestion(name, self._open) if self._open else f'Add argus.begin("{name}") in the same function.'
            raise InputError(f'{where}: unbalanced markers: end("{name}") has no begin. {hint}')
        else:
            raise InputError(f'{where}: unbalanced markers: "{name}" has already ended. Remove one of its ends.')

    def _close(self, name: str, at: Position) -> None:
        opened, first = self._open.pop(name)
        self._spans.append(Span(name, opened, first, at))

    def _branch(self, statement: ast.If) -> None:
        """Each arm starts from the same open regions. What one that returns begins or ends has no effect after it."""
        entering = {name: opened for name, (opened, _) in self._open.items()}
        leaving = dict(entering)
        for block in filter(None, (statement.body, statement.orelse)):
            self._reopen(entering, _start(block[0]))
            self._block(block)
            if not isinstance(block[-1], ast.Return):
                begun = {name: opened for name, (opened, _) in self._open.items() if name not in entering}
                leaving = {
                    name: at for name, at in leaving.items() if name in self._open or name not in entering
                } | begun
            self._reopen({}, _stop(block[-1]))
        self._reopen(leaving, _stop(statement))

    def _reopen(self, regions: dict[str, Position], at: Position) -> None:
        for name in list(self._open):
            self._close(name, at)
        self._open = {name: (opened, at) for name, opened in regions.items()}

    def _loop(self, loop: ast.For | ast.While) -> None:
        """An `end` above its `begin` closes what the iteration before opened."""
        markers = [marker for statement in _statements(loop.body) if (marker := self._marker(statement))]
        firsts = {marker.name: marker for marker in reversed(markers)}
        lasts = {marker.name: marker for marker in markers}
        wrapped = [n for n in firsts if firsts[n].kind == "end" and lasts[n].kind == "begin" and n not in self._open]
        for name in wrapped:
            self._open[name] = (_start(lasts[name].node), _start(loop))
        self.crossing |= {name for name in self._open if name in firsts and firsts[name].kind == "end"}
        self._block(loop.body)
        for name in wrapped:
            self._close(name, _stop(loop))


def loop_spans(function: ast.FunctionDef) -> list[Span]:
    """A region for each loop, for a kernel without markers."""
    loops = (node for node in _statements(function.body) if isinstance(node, ast.For | ast.While))
    return [Span(f"loop@{loop.lineno}", _start(loop), _start(loop), _stop(loop)) for loop in loops]
