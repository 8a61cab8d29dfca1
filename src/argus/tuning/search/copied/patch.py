"""Writes a configuration as a patch: to the kernel's autotune list if it has one, and else to the call."""

from __future__ import annotations

import ast
import difflib
import io
import os
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from argus.languages.triton.internals.calls import OPTIONS, WrittenCall
from argus.model.errors import ArgusError
from argus.tuning.space import Choices, Value

# A line and a column in UTF-8, as Python's syntax trees count them.
Place = tuple[int, int]


class Patch(NamedTuple):
    file: str
    text: str
    encoding: str


class _Edit(NamedTuple):
    start: Place
    end: Place
    text: str


def _start(node: ast.expr | ast.keyword) -> Place:
    return node.lineno, node.col_offset


def _end(node: ast.expr | ast.keyword) -> Place:
    return node.end_lineno or 0, node.end_col_offset or 0


def _in_call(tree: ast.Module, call: WrittenCall, changed: Choices) -> Iterator[_Edit]:
    node = next((each for each in ast.walk(tree) if isinstance(each, ast.Call) and _end(each) == call.end), None)
    if not node or not isinstance(node.func, ast.Subscript):
        raise ArgusError("the launch isn't written there as `kernel[grid](...)`")
    starred = next((at for at, each in enumerate(node.args) if isinstance(each, ast.Starred)), len(node.args))
    written = dict(zip(call.function.arg_names, node.args[:starred], strict=False))
    written |= {each.arg: each.value for each in node.keywords if each.arg}
    if unpacked := [name for name in changed if name in call.given and name not in written]:
        raise ArgusError(f"the launch gets {unpacked[0]} from `*` or `**`")
    yield from (
        _Edit(_start(written[name]), _end(written[name]), repr(changed[name])) for name in changed.keys() & written
    )
    last = max(*map(_end, node.args), *map(_end, node.keywords), (0, 0))
    yield _Edit(last, last, "".join(f", {name}={value!r}" for name, value in changed.items() if name not in written))


def _config(config: Any, package: str, defined: set[str]) -> str:
    if not all(isinstance(each, Value) for each in config.kwargs.values()):
        raise ArgusError("its configurations hold values that aren't numbers or strings")
    options = [f"{name}={value}" for name in OPTIONS if (value := getattr(config, name)) is not None]
    options += [f"num_ctas={config.num_ctas}"] * (config.num_ctas not in (1, None))
    if config.pre_hook:
        if (hook := getattr(config.pre_hook, "__qualname__", "")) not in defined:
            raise ArgusError("its configurations' pre_hook has no name there")
        options.append(f"pre_hook={hook}")
    return f"{package}.Config({', '.join([repr(config.kwargs), *options])})"


def _in_list(tree: ast.Module, call: WrittenCall, choices: Choices) -> Iterator[_Edit]:
    assert call.tuner
    functions = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and each.decorator_list)
    decorators = [
        each
        for function in functions
        if function.decorator_list[0].lineno == call.code.co_firstlineno
        for each in function.decorator_list
        if isinstance(each, ast.Call) and "autotune" in ast.unparse(each.func)
    ]
    lists = [[*(k.value for k in each.keywords if k.arg == "configs"), *each.args] for each in decorators]
    imports = [alias for each in tree.body if isinstance(each, ast.Import) for alias in each.names]
    package = next((each.asname or each.name for each in imports if each.name == "triton"), None)
    if not lists or not lists[0] or not package:
        raise ArgusError("the kernel has no `@triton.autotune` with a list there")
    defined = {each.name for each in tree.body if isinstance(each, ast.FunctionDef)}
    config, node = _config(call.tuner.config(choices), package, defined), lists[0][0]
    if isinstance(node, ast.List) and node.elts:
        is_one_a_line = (first := node.elts[0]).lineno > node.lineno
        yield _Edit(
            _start(first), _start(first), f"{config}," + ("\n" + " " * first.col_offset if is_one_a_line else " ")
        )
    else:
        is_loose = isinstance(node, ast.IfExp | ast.BoolOp)
        yield _Edit(_start(node), _start(node), f"[{config}, *" + "(" * is_loose)
        yield _Edit(_end(node), _end(node), ")" * is_loose + "]")


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _edited(lines: list[str], edits: list[_Edit]) -> str:
    def offset(place: Place) -> int:
        return sum(map(len, lines[: place[0] - 1])) + len(lines[place[0] - 1].encode()[: place[1]].decode())

    text, newline = "".join(lines), "\r\n" if lines[0].endswith("\r\n") else "\n"
    for start, end, new in sorted(edits, reverse=True):
        text = text[: offset(start)] + new.replace("\n", newline) + text[offset(end) :]
    return text


def _parsed(text: str) -> ast.Module:
    return ast.parse(text.removeprefix("\ufeff"))


def patch_for(call: WrittenCall, used: Choices, choices: Choices) -> Patch:
    """`used` are the program's own choices. It raises `ArgusError` if the source has no place for new ones."""
    if not call.end:
        raise ArgusError(f"Inductor generated it, so there is no patch. Copy it from {call.file} into your code")
    file = os.path.relpath(call.code.co_filename if call.tuner else call.file)
    changed = {name: value for name, value in choices.items() if value != used[name]}
    try:
        data = Path(file).read_bytes()
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0].removesuffix("-sig")
        tree, lines = _parsed(text := data.decode(encoding)), _lines(text)
        edits = _in_list(tree, call, choices) if call.tuner else _in_call(tree, call, changed)
        _parsed(edited := _edited(lines, list(edits)))
    except (ArgusError, OSError, SyntaxError, ValueError) as error:
        raise ArgusError(f"{file} gets no patch: {error}") from error
    rows = difflib.unified_diff(lines, _lines(edited), file, file)
    ended = (row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)
    return Patch(file, "".join(ended), encoding)
