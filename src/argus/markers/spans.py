"""Finds the source ranges that the markers of one function name, from its syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from argus.markers.balance import END_OF_LINE as END_OF_LINE
from argus.markers.balance import Arm, Balance, Marker
from argus.markers.balance import Position as Position
from argus.markers.balance import Span as Span
from argus.model.errors import InputError
from argus.model.names import region_name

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
        self._balance = Balance(file, "argus.begin", "argus.end")
        self.crossing = self._balance.crossing

    def find(self, function: ast.FunctionDef) -> list[Span]:
        self._block(function.body)
        return self._balance.finish()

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
            return Marker(kind, region_name(name), _start(call), _stop(call))
        except InputError as error:
            raise InputError(f"{self._file}:{call.lineno}: {error}") from None

    def _block(self, block: list[ast.stmt]) -> None:
        for statement in block:
            if isinstance(statement, ast.Expr) and (marker := self._marker(statement)):
                if marker.kind == "region":
                    raise InputError(
                        f'{self._file}:{marker.first[0]}: region("{marker.name}") marks nothing by itself. '
                        f'Write `with argus.region("{marker.name}"):`.'
                    )
                self._balance.meet(marker)
            elif isinstance(statement, ast.With):
                for item in statement.items:
                    if marker := self._marker(item.context_expr):
                        self._balance.region(marker, _stop(statement))
                self._block(statement.body)
            elif isinstance(statement, ast.If):
                blocks = filter(None, (statement.body, statement.orelse))
                arms = [Arm(b, _start(b[0]), _stop(b[-1]), isinstance(b[-1], ast.Return)) for b in blocks]
                for body in self._balance.branch(arms, _stop(statement)):
                    self._block(body)
            elif isinstance(statement, ast.For | ast.While):
                markers = [marker for inner in _statements(statement.body) if (marker := self._marker(inner))]
                with self._balance.loop(markers, _start(statement), _stop(statement)):
                    self._block(statement.body)


def loop_spans(function: ast.FunctionDef) -> list[Span]:
    """A region for each loop, for a kernel without markers."""
    loops = (node for node in _statements(function.body) if isinstance(node, ast.For | ast.While))
    return [Span(f"loop@{loop.lineno}", _start(loop), _start(loop), _stop(loop)) for loop in loops]
