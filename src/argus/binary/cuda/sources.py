"""Finds the C++ sources that a line table names, and checks that they are the ones compiled."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from argus.binary.kernel import Kernel
from argus.binary.sources import compiled_stamps
from argus.markers.cuda.outline import Outline, may_have_markers, normalised, outline_of, read_source
from argus.model.errors import InputError
from argus.model.findings import Finding, Severity
from argus.model.sources import Frame, Mark, Source, is_library_header


@dataclass
class Located:
    """`files` leaves out libraries, unless they are marked. `lost` are the others that can't be used."""

    files: dict[str, Outline] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)


class _Unusable(Exception):
    """Its arguments are a finding's kind and message."""


def locate(
    kernel: Kernel,
    entry: Frame,
    lines: Mapping[str, set[int]],
    marks: Sequence[Mark],
    loaded: Sequence[Source],
    folders: Sequence[Path],
) -> Located:
    """`lines` are the compiled ones, by file. `loaded` are the texts that the program gave NVRTC."""
    located, stamps = Located(), compiled_stamps(kernel.cubin)
    marked = {mark.path for mark in marks}

    def report(kind: str, severity: Severity, name: str, message: str) -> None:
        located.findings.append(Finding(kind, severity, f"{PurePath(name).name}: {message}"))

    for name in lines:
        path = next((place for place in _places(name, folders) if os.path.isfile(place)), None)
        # A profiler's report has its own copy under the compiled path, which outranks whatever lies on this disk.
        copy = next((source for source in loaded if source.path == name and any(stamps.get(name, ()))), None)
        path = None if copy else path
        is_marked = bool(path or copy) and os.path.realpath(path or name) in marked
        if _is_library(name) and not is_marked and not (path and _holds_markers(path)):
            continue
        stamp = stamps.get(name, (0, 0))
        try:
            # A text in hand is the one compiled, unless the compiler itself saw this file on disk.
            texts = [copy] if copy else loaded
            outline = None if path and any(stamp) else _in_hand(name, lines[name], kernel, entry, texts)
            outline = outline or _on_disk(name, path, lines[name], stamp)
        except _Unusable as error:
            located.lost.add(name)
            report(error.args[0], "missing" if is_marked or name == entry.file else "warning", name, error.args[1])
            continue
        located.files[name] = outline
        if path and stamp[0] and stamp[0] != int(path.stat().st_mtime):
            report("source_changed", "note", name, "the file's date isn't the one compiled. Its size and lines fit.")
        for line in outline.hidden_markers:
            message = "a marker inside a macro's definition is not followed. Write it where the macro is used."
            report("marker_in_macro", "warning", f"{outline.source.name}:{line}", message)
    return located


def _places(name: str, folders: Sequence[Path]) -> list[Path]:
    """A tree that has moved keeps the ends of its paths, of which the longest is the surest."""
    parts = PurePath(name).parts
    ends = range(PurePath(name).is_absolute(), len(parts))
    return [Path(name), *(folder.joinpath(*parts[start:]) for start in ends for folder in folders)]


def _is_library(name: str) -> bool:
    path = os.path.normpath(name)
    includes = (folder for folder in Path(path).parents if folder.name == "include")
    return is_library_header(path) or any(os.path.isfile(folder / "cuda_runtime.h") for folder in includes)


def _holds_markers(path: Path) -> bool:
    try:
        return may_have_markers(read_source(path).text)
    except InputError:
        return False


def _on_disk(name: str, path: Path | None, lines: set[int], stamp: tuple[int, int]) -> Outline:
    if path is None:
        remedy = "Restore it, or give its folder to `argus inspect --source`."
        raise _Unusable("source_missing", f"{name} was not found, so its markers can't be placed. {remedy}")
    try:
        outline = outline_of(read_source(Path(os.path.abspath(path))))
    except InputError as error:
        raise _Unusable("source_missing", str(error)) from error
    if stamp[1] not in (0, path.stat().st_size) or not outline.fits(lines):
        message = "the file has changed since it was compiled, so its markers can't be placed."
        raise _Unusable("source_changed", f"{message} Compile again, or restore it.")
    return outline


def _in_hand(name: str, lines: set[int], kernel: Kernel, entry: Frame, loaded: Sequence[Source]) -> Outline | None:
    """A header is known by its name, and a program by the kernel that it defines."""
    texts = [Source(source.path, normalised(source.text)) for source in loaded]
    fitting = [outline for outline in map(outline_of, texts) if outline.fits(lines)]
    function = kernel.label.partition("<")[0]
    if name == entry.file:
        found = [outline for outline in fitting if _defines(outline, function, entry.line)]
    else:
        found = [outline for outline in fitting if outline.source.name == PurePath(name).name]
    if len({_compiled_text(outline, lines) for outline in found}) > 1:
        message = f"the program compiled {len(found)} different texts that could each be this one"
        raise _Unusable("source_missing", f"{message}, so no markers are placed. Give their kernels different names.")
    if found and name == entry.file and found[0].source.name != PurePath(name).name:
        return outline_of(Source(str(PurePath(found[0].source.path).with_name(f"{function}.cu")), found[0].source.text))
    return found[0] if found else None


def _defines(outline: Outline, function: str, line: int) -> bool:
    """A macro may define the kernel, and then names it on that line."""
    if not re.search(word := rf"\b{re.escape(function)}\b", outline.source.text):
        return False
    return any(f.name == function for f in outline.functions_at(line)) or bool(re.search(word, outline.lines[line - 1]))


def _compiled_text(outline: Outline, lines: set[int]) -> tuple[str, ...]:
    """Programs that differ only outside the compiled functions, as in a `#define`, have the same regions."""
    spans = {(f.first_line, f.last_line) for line in lines for f in outline.functions_at(line)}
    return tuple("\n".join(outline.lines[first - 1 : last]) for first, last in sorted(spans))
