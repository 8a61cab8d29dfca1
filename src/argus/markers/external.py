"""`--mark`: regions in files that can't be edited."""

from __future__ import annotations

import re
from pathlib import Path

from argus.markers.outline import Outline, read_source
from argus.model.errors import InputError, suggestion
from argus.model.names import region_name
from argus.model.sources import Mark

_ECHOED_LINES = 12


def parse_mark(text: str) -> Mark:
    match = re.fullmatch(r"([^=]+)=(.+):(?:(\d+)(?:-(\d+))?|([^\W\d]\w*))", text)
    if not match:
        raise InputError(f'--mark "{text}" is not understood. Write NAME=FILE:FIRST-LAST or NAME=FILE:FUNCTION.')
    name, path = region_name(match[1]), Path(match[2]).expanduser().resolve()
    source = read_source(path)
    if match[5]:
        functions = Outline(source).functions
        nodes = [function.node for function in functions if function.name == match[5]]
        if not nodes:
            hint = suggestion(match[5], (function.name for function in functions))
            raise InputError(f'--mark {name}: {path.name} has no Python function "{match[5]}". {hint}')
        if len(nodes) > 1:
            places = ", ".join(f"{node.lineno}-{node.end_lineno}" for node in nodes)
            raise InputError(f'--mark {name}: {path.name} defines "{match[5]}" at lines {places}. Give one range.')
        return Mark(name, str(path), nodes[0].lineno, nodes[0].end_lineno or nodes[0].lineno)
    first, last = int(match[3]), int(match[4] or match[3])
    count = source.text.rstrip("\n").count("\n") + 1
    if not 1 <= first <= last <= count:
        raise InputError(f"--mark {name}: lines {first}-{last} are no range of {path.name}, which has {count} lines.")
    return Mark(name, str(path), first, last)


def echo(mark: Mark) -> str:
    """The lines that a mark matched, so that the user sees a slip at once."""
    lines = read_source(Path(mark.path)).text.split("\n")
    shown = [f"{number:>6}  {lines[number - 1]}" for number in range(mark.first_line, mark.last_line + 1)]
    if len(shown) > _ECHOED_LINES:
        shown[_ECHOED_LINES // 2 : -_ECHOED_LINES // 2] = ["   ..."]
    return "\n".join([f'"{mark.name}" is {Path(mark.path).name}:{mark.first_line}-{mark.last_line}', *shown])
