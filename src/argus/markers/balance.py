"""Pairs the begin and end markers of one function along its branches and loops, in any language."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from argus.model.errors import InputError, suggestion

Position = tuple[int, int]
END_OF_LINE = 1 << 30
_Body = TypeVar("_Body")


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
    first: Position
    last: Position


@dataclass(frozen=True)
class Arm(Generic[_Body]):
    """One way through a branch. If it `leaves`, the code after the branch doesn't follow it."""

    body: _Body
    first: Position
    last: Position
    leaves: bool


class Balance:
    """`begin` and `end` are the markers' names in the user's language."""

    def __init__(self, file: str, begin: str, end: str) -> None:
        self._file, self._begin, self._end = file, begin, end
        self._open: dict[str, tuple[Position, Position]] = {}
        self._begun: set[str] = set()
        self._spans: list[Span] = []
        self.crossing: set[str] = set()

    def finish(self) -> list[Span]:
        for name, (opened, _) in self._open.items():
            raise self._unbalanced(
                opened, f'begin("{name}") has no end. Add {self._end}("{name}") in the same function.'
            )
        return self._spans

    def _unbalanced(self, at: Position, message: str) -> InputError:
        return InputError(f"{self._file}:{at[0]}: unbalanced markers: {message}")

    def region(self, marker: Marker, last: Position) -> None:
        self._spans.append(Span(marker.name, marker.first, marker.last, last))

    def meet(self, marker: Marker) -> None:
        name, at = marker.name, marker.first
        if marker.kind == "begin":
            if name in self._open:
                line = self._open[name][0][0]
                raise self._unbalanced(
                    at, f'"{name}" is still open from line {line}. Add {self._end}("{name}") before this.'
                )
            self._open[name] = (at, marker.last)
            self._begun.add(name)
        elif name in self._open:
            self._close(name, at)
        elif name not in self._begun:
            hint = suggestion(name, self._open) if self._open else f'Add {self._begin}("{name}") in the same function.'
            raise self._unbalanced(at, f'end("{name}") has no begin. {hint}')
        else:
            raise self._unbalanced(at, f'"{name}" has already ended. Remove one of its ends.')

    def _close(self, name: str, at: Position) -> None:
        opened, first = self._open.pop(name)
        self._spans.append(Span(name, opened, first, at))

    def branch(self, arms: Sequence[Arm[_Body]], last: Position) -> Iterator[_Body]:
        """Yields each arm's body, to be walked from the same open regions."""
        entering = {name: opened for name, (opened, _) in self._open.items()}
        leaving = dict(entering)
        for arm in arms:
            self._reopen(entering, arm.first)
            yield arm.body
            if not arm.leaves:
                begun = {name: opened for name, (opened, _) in self._open.items() if name not in entering}
                leaving = {
                    name: at for name, at in leaving.items() if name in self._open or name not in entering
                } | begun
            self._reopen({}, arm.last)
        self._reopen(leaving, last)

    def _reopen(self, regions: dict[str, Position], at: Position) -> None:
        for name in list(self._open):
            self._close(name, at)
        self._open = {name: (opened, at) for name, opened in regions.items()}

    @contextmanager
    def loop(self, markers: Sequence[Marker], first: Position, last: Position) -> Iterator[None]:
        """Around the walk of a body with these markers. An end above its begin closes the iteration before's."""
        firsts = {marker.name: marker for marker in reversed(markers)}
        lasts = {marker.name: marker for marker in markers}
        wrapped = [n for n in firsts if firsts[n].kind == "end" and lasts[n].kind == "begin" and n not in self._open]
        for name in wrapped:
            self._open[name] = (lasts[name].first, first)
        self.crossing |= {name for name in self._open if name in firsts and firsts[name].kind == "end"}
        yield
        for name in wrapped:
            self._close(name, last)
