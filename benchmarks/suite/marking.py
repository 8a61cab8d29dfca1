"""Finds the lines for marks in a kernel's syntax tree, and checks that a kernel's regions are fine enough."""

import ast
from pathlib import Path

from argus.model.sources import Mark

MIN_REGIONS = 4


class Syntax:
    """A jitted function as it stands in its file."""

    def __init__(self, function):
        self.path = str(Path(function.fn.__code__.co_filename).resolve())
        tree = ast.parse(Path(self.path).read_text())
        (self.node,) = (n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == function.fn.__name__)

    def mark(self, name, statements):
        if not statements:
            raise ValueError(f'{self.path}: {self.node.name} has no lines for "{name}". Has its source changed?')
        return Mark(name, self.path, statements[0].lineno, statements[-1].end_lineno)


def loops(node):
    return sorted((n for n in ast.walk(node) if isinstance(n, ast.For | ast.While)), key=lambda loop: loop.lineno)


def calls(node, name):
    return any(isinstance(n, ast.Call) and getattr(n.func, "attr", None) == name for n in ast.walk(node))


def split_after(statements, name):
    """The statements up to the last that calls `name` unconditionally, and those after it."""
    last = max(at for at, node in enumerate(statements) if not isinstance(node, ast.If) and calls(node, name))
    return statements[: last + 1], statements[last + 1 :]


def checked_regions(kernel, ownership):
    """The regions that own instructions. There must be enough, and one must lie inside an innermost loop."""
    pairs = list(zip(ownership.owners, kernel.flow.loop_depths, strict=True))
    regions = [region for region in ownership.regions if any(owner.region == region.path for owner, _ in pairs)]
    if len(regions) < MIN_REGIONS:
        raise ValueError(f"{kernel.name} has {len(regions)} regions with instructions, and needs {MIN_REGIONS}.")
    innermost = [
        (source.name, loop)
        for source in ownership.sources
        for loop in loops(ast.parse(source.text))
        if loops(loop) == [loop]
    ]
    repeated = {owner.region for owner, depth in pairs if depth}
    if not any(
        region.path in repeated and region.file == file and loop.lineno < region.first_line <= loop.end_lineno
        for region in regions
        for file, loop in innermost
    ):
        raise ValueError(f"{kernel.name} has no region in an innermost loop of its machine code.")
    return [region.path for region in regions]
