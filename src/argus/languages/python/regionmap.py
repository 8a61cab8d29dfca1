"""Maps a compiled location in Python source, with its inline chain, to the regions that it may lie in."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath

from argus.languages.base import Nesting, Opening
from argus.languages.candidates import NOBODY, one_of
from argus.languages.python.generated import carried_spans, named_loops, users_lines
from argus.languages.python.outline import Function, Outline
from argus.languages.spans import (
    END_OF_LINE,
    Position,
    Span,
    in_source_order,
    marked_spans,
    outermost_first,
    possible,
    undecided,
)
from argus.model.regions import UNMARKED, Owner, Region
from argus.model.sources import Chain, Frame, Mark

Path = tuple[str, ...]
Call = tuple[Function, Position]


def _named(paths: Iterable[Path]) -> frozenset[str]:
    return frozenset("/".join(path) or UNMARKED for path in paths)


def _short(name: str) -> str:
    return name.rpartition(".")[2]


class RegionMap(Nesting):
    """`files` gives, for each file name in the debug information, the sources that it may stand for."""

    def __init__(self, files: Mapping[str, Sequence[Outline]], marks: Sequence[Mark], entry: Frame) -> None:
        self._files, self._entry = files, entry
        self.has_kernel_source = bool(files.get(entry.file))
        self._outlines = list(dict.fromkeys(itertools.chain.from_iterable(files.values())))
        self._marks = {each: marked_spans(each.source, marks) + carried_spans(each, marks) for each in self._outlines}
        self._root = next((function for _, function in self._places(entry)), None)
        self._paths: dict[Chain, frozenset[str]] = {}
        self._functions: dict[Frame, Function | None] = {}
        self._by_loops = False
        reached = [function for function in self._reached if not function.outline.is_library]
        self._by_loops = not any(self._spans(function.outline, function) for function in reached)

    def regions_of(self, chain: Sequence[Frame]) -> frozenset[str]:
        """Empty where the chain says nothing. A chain that stops short of the kernel is continued by syntax."""
        key = tuple(chain)
        if key not in self._paths:
            self._paths[key] = _named(self._chain_paths(chain))
        return self._paths[key]

    def owner(self, chain: Sequence[Frame]) -> Owner:
        if not (regions := self.regions_of(chain)):
            return NOBODY
        return one_of(regions, "inline chain" if self.is_complete(chain) else "call graph", self._user_line(chain))

    def is_complete(self, chain: Sequence[Frame]) -> bool:
        return any(function is self._root for _, function in self._places(self._trusted(chain)[-1]))

    def user_function(self, frame: Frame) -> Function | None:
        """The user's function that a frame is in, if that is certain."""
        if frame not in self._functions:
            places = [function for outline, function in self._places(frame) if not outline.is_library]
            self._functions[frame] = places[0] if len(places) == 1 else None
        return self._functions[frame]

    def is_definition(self, chain: Sequence[Frame]) -> bool:
        """Whether a chain is only the kernel's `def` line, which compiler passes give to what they have rebuilt."""
        return (
            self._root is not None
            and len(chain) == 1
            and (chain[0].file, chain[0].line) == (self._entry.file, self._root.node.lineno)
        )

    def calls(self, chain: Sequence[Frame]) -> tuple[Call, ...]:
        """The frames of a chain that are in the user's functions, from the outermost."""
        frames = ((self.user_function(frame), frame) for frame in reversed(self._trusted(chain)))
        return tuple((function, function.position(frame)) for function, frame in frames if function)

    def regions_at(self, calls: Sequence[Call]) -> frozenset[str]:
        paths = self._callers(calls[0][0])
        for function, at in calls:
            paths = self._within(paths, function, at)
        return _named(paths)

    def helpers_of(self, function: Function) -> list[Call]:
        """The user's functions that one names, and where it does."""
        return self._helpers.get(function, [])

    def references_to(self, function: Function) -> list[Call]:
        return [(caller, at) for caller, named in self._helpers.items() for callee, at in named if callee is function]

    def around_loop(self, chain: Sequence[Frame]) -> frozenset[str]:
        for depth, frame in enumerate(chain):
            if function := self.user_function(frame):
                holding = [loop for loop in function.loops if loop.first[0] <= frame.line <= loop.last[0]]
                if holding:
                    line, column = holding[-1].first
                    head = Frame(frame.file, line, column - function.node.col_offset)
                    return self.regions_of([head, *chain[depth + 1 :]])
        return frozenset()

    def openings(self, chain: Sequence[Frame]) -> dict[str, Opening]:
        found: dict[str, Opening] = {}
        for depth, frame in enumerate(chain):
            if function := self.user_function(frame):
                at = function.position(frame)
                spans = (span for span in self._spans(function.outline, function) if span.first <= at <= span.last)
                found |= {span.name: (span.opened, tuple(chain[depth + 1 :])) for span in spans}
        return found

    def crossing(self) -> frozenset[str]:
        names = {name for f in self._reached if not f.outline.is_library for name in f.crossing}
        return frozenset(region.path for region in self.regions if region.path.rpartition("/")[2] in names)

    @property
    def undecided(self) -> dict[str, str]:
        """The regions that an arm begins or ends, where it isn't known whether that was compiled, with their lines."""
        return {
            name: f"{function.outline.source.name}:{line}"
            for function in self._reached
            for name, line in undecided(
                self._spans(function.outline, function), is_compiled_once=function in self._compiled_once
            ).items()
        }

    def _user_line(self, chain: Sequence[Frame]) -> str | None:
        """The innermost line of the chain that the user wrote."""
        for frame in chain:
            outlines = [outline for outline, _ in self._places(frame)]
            if frame.line and outlines and not outlines[0].is_library:
                return "{}:{}".format(*users_lines(outlines[0], [frame.line]))
        return None

    def regions_calling(self, names: Collection[str]) -> frozenset[str]:
        """The regions in which one of these functions is called, or may be."""
        paths = set(self._opaque)
        for function, prefixes in self._prefixes.items():
            for name, position in self._followed(function.references):
                if _short(name) in names:
                    paths |= self._within(prefixes, function, position)
        return _named(paths)

    @cached_property
    def regions(self) -> list[Region]:
        """Every region that the kernel's source marks, in source order, each before those inside it."""
        found: dict[str, tuple[Position, Region]] = {}
        reached: Iterable[tuple[Function | None, set[Path]]] = self._prefixes.items() or [(None, {()})]
        for function, prefixes in reached:
            for outline in [function.outline] if function else self._outlines:
                spans = self._spans(outline, function)
                for span, prefix in itertools.product(spans, sorted(prefixes)):
                    pieces = (range(s.first[0], s.last[0] + 1) for s in spans if s.opened == span.opened)
                    lines = users_lines(outline, [line for piece in pieces for line in piece])
                    for inside in sorted(
                        each for each in self._local(outline, function, span.first) if span.name in each
                    ):
                        path = "/".join(_joined(prefix, inside[: len(inside) - inside[::-1].index(span.name)]))
                        found.setdefault(path, (span.opened, Region(path, *lines)))

        return in_source_order(found)

    def _places(self, frame: Frame) -> list[tuple[Outline, Function | None]]:
        outlines = self._files.get(frame.file, ())
        if len(outlines) > 1:
            outlines = [outline for outline in outlines if outline.fits([frame])] or outlines
        return [(outline, outline.function_at(frame.line)) for outline in outlines]

    def _spans(self, outline: Outline, function: Function | None) -> list[Span]:
        marked = self._marks[outline]
        if function is None:
            return marked
        first, last = function.node.lineno, function.node.end_lineno or END_OF_LINE
        marked = [span for span in marked if span.first[0] <= last and span.last[0] >= first]
        if outline.is_library:
            return marked
        return named_loops(function) if self._by_loops else marked + function.spans

    def _local(self, outline: Outline, function: Function | None, at: Position) -> set[Path]:
        spans = (span for span in self._spans(outline, function) if span.first <= at <= span.last)
        ways = possible(outermost_first(spans), is_compiled_once=function in self._compiled_once)
        return {tuple(name for name, _ in itertools.groupby(span.name for span in way)) for way in ways}

    def _within(self, prefixes: Iterable[Path], function: Function, at: Position) -> set[Path]:
        return {_joined(prefix, path) for path in self._local(function.outline, function, at) for prefix in prefixes}

    @cached_property
    def _compiled_once(self) -> set[Function]:
        """Each call of a helper may give it other constants."""
        once = set(self._reached[:1])
        for function in self._helpers:
            if len(callers := self.references_to(function)) == 1 and callers[0][0] in once:
                once.add(function)
        return once

    def _frame_paths(self, outline: Outline, function: Function | None, frame: Frame) -> set[Path]:
        if frame.column is not None:
            columns = [function.position(frame)[1] if function else frame.column]
        else:
            columns = [column for line, column in function.starts if line == frame.line] if function else []
        return {path for column in columns or [0] for path in self._local(outline, function, (frame.line, column))}

    def _trusted(self, chain: Sequence[Frame]) -> Sequence[Frame]:
        """Gluon says that a warp-specialised partition was called from its kernel's `def` line, which calls nothing."""
        for depth, frame in enumerate(chain):
            if depth and any(f and f.node.lineno == frame.line for _, f in self._places(frame)):
                return chain[:depth]
        return chain

    def _chain_paths(self, chain: Sequence[Frame]) -> set[Path]:
        paths: set[Path] = set()
        for depth, frame in enumerate(reversed(self._trusted(chain))):
            places = self._places(frame)
            if frame.line == 0 and (depth == 0 or any(not o.is_library for o, _ in places)):
                return set()
            following: set[Path] = set()
            for outline, function in places:
                outer = paths if depth else self._callers(function)
                following |= {_joined(a, b) for a in outer for b in self._frame_paths(outline, function, frame)}
            paths = following if places else paths
            if not paths:
                return set()
        return paths

    def _callers(self, function: Function | None) -> set[Path]:
        if function is self._root:
            return {()}
        known = self._prefixes.get(function, set()) if function else set()
        if known:
            return known | self._opaque
        return {(), *(tuple(region.path.split("/")) for region in self.regions)}

    @cached_property
    def _by_name(self) -> dict[str, list[Function]]:
        named: dict[str, list[Function]] = {}
        for outline in self._outlines:
            for function in outline.functions:
                if function.node.decorator_list:
                    named.setdefault(function.name, []).append(function)
        return named

    @cached_property
    def _passed_on(self) -> dict[str, str]:
        """The language's own functions that one of the user's files names for others, as in `exp = tl.exp`."""
        users = [outline for outline in self._outlines if not outline.is_library]
        modules = Counter(PurePath(outline.source.path).stem for outline in users)
        return {
            f"{module}.{local}": name
            for outline in users
            if modules[module := PurePath(outline.source.path).stem] == 1
            for local, name in outline.imports.items()
            if outline.dialect.defines(name)
        }

    def _followed(self, names: Iterable[tuple[str, Position]]) -> list[tuple[str, Position]]:
        return [(self._passed_on.get(".".join(name.split(".")[-2:]), name), position) for name, position in names]

    def _callees(self, caller: Function) -> Iterable[tuple[Function, Position]]:
        for name, position in self._followed(caller.references):
            for callee in self._by_name.get(_short(name), ()):
                in_library = callee.outline.is_library
                from_library = caller.outline.dialect.defines(name) or caller.outline.is_library
                is_local_name = "." not in name and callee.outline is not caller.outline
                if (in_library or not from_library) and not is_local_name:
                    yield callee, position

    @cached_property
    def _reached(self) -> list[Function]:
        reached = [self._root] if self._root else []
        for function in reached:
            reached.extend(dict.fromkeys(callee for callee, _ in self._callees(function) if callee not in reached))
        return reached

    @cached_property
    def _helpers(self) -> dict[Function, list[Call]]:
        users = [function for function in self._reached if not function.outline.is_library]
        return {caller: [(callee, at) for callee, at in self._callees(caller) if callee in users] for caller in users}

    @cached_property
    def _prefixes(self) -> dict[Function, set[Path]]:
        """The regions that may be open when each function is called."""
        prefixes: dict[Function, set[Path]] = {}

        def visit(function: Function, prefix: Path, stack: tuple[Function, ...]) -> None:
            if function not in stack and prefix not in prefixes.setdefault(function, set()):
                prefixes[function].add(prefix)
                for callee, at in self._callees(function):
                    for path in self._within([prefix], function, at):
                        visit(callee, path, (*stack, function))

        if self._root:
            visit(self._root, (), ())
        return prefixes

    @cached_property
    def _opaque(self) -> set[Path]:
        """The regions that call something whose source isn't here."""
        return {
            path
            for function, prefixes in self._prefixes.items()
            if not function.outline.is_library
            for name, position in self._followed(function.foreign_calls)
            if _short(name) not in self._by_name and not function.outline.dialect.defines(name)
            for path in self._within(prefixes, function, position)
        }


def _joined(outer: Path, inner: Path) -> Path:
    """A mark that covers a caller and its helper, or a helper that calls itself, is one region."""
    return outer + inner[1:] if outer and inner and outer[-1] == inner[0] else outer + inner
