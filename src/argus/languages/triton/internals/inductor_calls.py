"""A launch by Inductor's own launcher, as the `kernel[grid](...)` that would do the same."""

from __future__ import annotations

import ast
import importlib
import linecache
import sys
import types
from functools import partial
from pathlib import Path
from typing import Any

from argus.languages.triton.internals.calls import REGISTERS, STAGES, WARPS, Keywords, WrittenCall
from argus.model.errors import ArgusError

_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
# These follow from the sizes and the blocks alone. Others are fixed, or size a buffer that the caller has allocated.
_GRIDS = "Grid1D", "Grid2D", "Grid3D", "Grid2DWithYZOverflow"


def _kernel(file: str, text: str, name: str) -> Any:
    """Of a generated file, without the decorator and the calls that set Inductor's launcher up."""
    tree = ast.parse(text)
    tree.body = [each for each in tree.body if not isinstance(each, ast.Expr)]
    for function in (each for each in tree.body if isinstance(each, ast.FunctionDef)):
        del function.decorator_list[:-1]
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names: dict[str, Any] = {"__name__": name}
    exec(compile(tree, file, "exec"), names)
    return names[name]


class _Generated:
    """It is unpickled as the kernel. Inductor's own has lost its function if it was compiled in another process."""

    def __init__(self, file: str, name: str) -> None:
        try:
            self._parts = file, Path(file).read_text(), name
        except OSError as error:
            raise ArgusError("Inductor has no source of it. Set TORCHINDUCTOR_FX_GRAPH_CACHE=0") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel, self._parts


def _grid(kind: str, sizes: Keywords, blocks: tuple[str, ...], values: Keywords) -> Any:
    expression = importlib.import_module(_HEURISTICS).GridExpr
    return expression.from_meta({"grid_type": kind}, {name: values[name] for name in blocks}).eval_slow(sizes)


def written_call(frame: types.FrameType | None, name: str) -> WrittenCall | None:
    """None unless Inductor is launching this kernel in the frame's stack. The call is of use only once unpickled."""
    heuristics = sys.modules.get(_HEURISTICS)
    while heuristics and frame and frame.f_code is not heuristics.CachingAutotuner.run.__code__:
        frame = frame.f_back
    if not heuristics or not frame or (tuner := frame.f_locals["self"]).fn.__name__ != name:
        return None
    if (kind := tuner.inductor_meta.get("grid_type")) not in _GRIDS:
        raise ArgusError(f"Inductor gives it a {kind}, which Argus can't compute for other block sizes")
    config, arguments = tuner.launchers[0].config, frame.f_locals["args"]
    sizes = {name: each for name, each in zip(tuner.fn.arg_names, arguments, strict=False) if isinstance(each, int)}
    options = {WARPS: config.num_warps, STAGES: config.num_stages}
    fixed = {
        "debug": tuner.inductor_meta.get("assert_indirect_indexing", True),
        "enable_fp_fusion": tuner.triton_meta.get("enable_fp_fusion", True),
        "sanitize_overflow": False,
    }
    given = partial(_grid, kind, sizes, tuple(config.kwargs)), arguments, config.kwargs | options | fixed
    return WrittenCall(_Generated(tuner.filename, name), (), *given, tuner.filename, None, options | {REGISTERS: None})
