"""Reads the operator that a frame is running from its source, and the operator's tensors from its variables.

A hook in PyTorch's dispatcher would see more, but torch.compile and many kernels behave differently under one.
"""

from __future__ import annotations

import ast
import contextlib
import ctypes
import functools
import itertools
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

# From Python 3.12 on. `f_locals` would keep every variable's value alive, and a tensor's memory with it.
_GETTER = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)
_GET_VARIABLE = _GETTER(("PyFrame_GetVar", ctypes.pythonapi)) if sys.version_info >= (3, 12) else None
_SYMBOLS = {"Mult": "mul", "MatMult": "matmul", "USub": "neg", "Subscript": "index", "Compare": "compare"}
_LAUNCHERS = ("run", "default")
_INSTRUCTION_BYTES = 2

Names = tuple[str, ...]


def _names(node: ast.expr) -> Names:
    """`a.b.c` as its names. Anything else has none, since evaluating it could have effects."""
    if isinstance(node, ast.Attribute) and (outer := _names(node.value)):
        return (*outer, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _callee(node: ast.expr) -> str:
    """A Triton kernel is called as `kernel[grid]`, or by Inductor as `kernel.run`."""
    if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr in _LAUNCHERS):
        return _callee(node.value)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else "call"


def _expression(code: CodeType, offset: int) -> ast.AST | None:
    first, last, start, end = next(itertools.islice(code.co_positions(), offset // _INSTRUCTION_BYTES, None))
    if not first or not last or not (lines := linecache.getlines(code.co_filename)[first - 1 : last]):
        return None
    text = "".join(lines[:-1]).encode() + lines[-1].encode()[:end]
    for form in (b"(%b)", b"%b"):
        with contextlib.suppress(SyntaxError, ValueError, IndexError):
            statement = ast.parse(form % text[start:]).body[0]
            return statement.value if isinstance(statement, ast.Expr) else statement
    return None


@functools.lru_cache(maxsize=1 << 14)
def _operator(code: CodeType, file: str, offset: int) -> tuple[str, tuple[Names, ...]]:
    """Code objects compare equal whatever their `file`."""
    operands: list[ast.expr]
    match node := _expression(code, offset):
        case ast.Call(function, arguments, keywords):
            receiver = [function.value] if isinstance(function, ast.Attribute) else []
            name, operands = _callee(function), [*receiver, *arguments, *(each.value for each in keywords)]
        case ast.BinOp(left, operator, right) | ast.AugAssign(left, operator, right):
            name, operands = type(operator).__name__, [left, right]
        case ast.UnaryOp(sign, operand):
            name, operands = type(sign).__name__, [operand]
        case ast.Subscript(operand) | ast.Compare(operand):
            name, operands = type(node).__name__, [operand]
        case _:
            return code.co_name, ()
    shown = name if isinstance(node, ast.Call) else _SYMBOLS.get(name, name.lower())
    return shown, tuple(filter(None, map(_names, operands)))


def variable(frame: FrameType, name: str) -> object:
    with contextlib.suppress(NameError):
        if _GET_VARIABLE:
            return _GET_VARIABLE(frame, name)
    return frame.f_globals.get(name) if name not in (*frame.f_code.co_varnames, *frame.f_code.co_freevars) else None


def owner(frame: FrameType) -> object:
    """The `self` of one of PyTorch's own short methods, whose variables live as long as it runs anyway."""
    return variable(frame, "self") if _GET_VARIABLE else frame.f_locals.get("self")


def _attribute(value: object, name: str) -> object:
    """Without running a property. A module keeps its parameters and buffers apart."""
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    tables = (own, own.get("_parameters"), own.get("_buffers"), own.get("_modules"))
    return next((table[name] for table in tables if isinstance(table, dict) and name in table), None)


def operator_of(frame: FrameType) -> tuple[str, Iterator[object]]:
    """Its name, and the values of those operands that are plain variables or their attributes."""
    name, operands = _operator(frame.f_code, frame.f_code.co_filename, frame.f_lasti)
    return name, (functools.reduce(_attribute, rest, variable(frame, first)) for first, *rest in operands)
