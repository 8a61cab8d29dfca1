"""A launch as the program wrote it, `kernel[grid](...)`, in a form that can be made again with other parameters."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from argus.languages.triton.internals.compiled import Compiled
from argus.model.errors import ArgusError

WARPS, STAGES, REGISTERS = OPTIONS = "num_warps", "num_stages", "maxnreg"
_JIT_OPTIONS = "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline"
Keywords = Mapping[str, Any]


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


@dataclass(frozen=True)
class Tuner:
    """An autotuner's list, its choice for the launch, and its `early_config_prune`."""

    configs: Sequence[Any]
    chosen: Any
    prune: Callable[..., Sequence[Any]] | None

    def config(self, choices: Keywords) -> Any:
        """The rest, and the `pre_hook`, are those of the listed configuration that is most like it."""
        import triton

        def distance(config: Any) -> int:
            return sum(config.all_kwargs().get(name) != value for name, value in choices.items())

        nearest = min([self.chosen, *self.configs], key=distance)
        options = {name: choices.get(name, getattr(nearest, name)) for name in (*OPTIONS, "num_ctas")}
        constants = {name: value for name, value in choices.items() if name not in options}
        return triton.Config(nearest.kwargs | constants, **options, pre_hook=nearest.pre_hook)


@dataclass(frozen=True)
class WrittenCall:
    """`wrappers` are the decorators above `function` from the outermost: a `Tuner`, or the values of heuristics.

    The call's text ends at `end`, a line and a column in UTF-8, of `file`. A generated kernel's has no text. It was
    compiled with `options`.
    """

    function: Any
    wrappers: Sequence[Tuner | Keywords]
    grid: Any
    arguments: Sequence[Any]
    keywords: Keywords
    file: str
    end: tuple[int, int] | None
    options: Keywords

    @property
    def code(self) -> Any:
        return self.function.fn.__code__

    @property
    def tuner(self) -> Tuner | None:
        return next((each for each in self.wrappers if isinstance(each, Tuner)), None)

    @property
    def given(self) -> dict[str, Any]:
        return dict(zip(self.function.arg_names, self.arguments, strict=False)) | dict(self.keywords)

    @property
    def derived(self) -> set[str]:
        return {name for each in self.wrappers if not isinstance(each, Tuner) for name in each}

    @property
    def constexprs(self) -> dict[str, Any]:
        """Those that the call gives, or leaves at their defaults."""
        parameters = inspect.signature(self.function.fn).parameters.values()
        found = {p.name: self.given.get(p.name, p.default) for p in parameters if "constexpr" in str(p.annotation)}
        return {name: value for name, value in found.items() if name not in self.derived}

    @property
    def in_loop_heads(self) -> set[str]:
        """The names in what its `for` loops run over, and those that these are computed from."""
        from triton.runtime.jit import JITFunction

        nodes = list(ast.walk(JITFunction(self.function.fn).parse()))
        names = {name for node in nodes if isinstance(node, ast.For) for name in _names_in(node.iter)}
        steps = [(_names_in(n.targets[0]), _names_in(n.value)) for n in nodes if isinstance(n, ast.Assign)]
        while more := {name for made, used in steps if made & names for name in used} - names:
            names |= more
        return names

    def is_kept(self, choices: Keywords) -> bool:
        """Whether the autotuner's `early_config_prune` lets it pass. One that can't judge it by itself does."""
        if (tuner := self.tuner) and tuner.prune:
            config, named = tuner.config(choices), dict(zip(self.function.arg_names, self.arguments, strict=False))
            with contextlib.suppress(Exception):  # the user's function
                return config in tuner.prune([config], named, grid=self.grid, warmup=False, **self.keywords)
        return True

    def launch(self, choices: Keywords) -> None:
        import triton

        kernel, passed = self.function, {} if self.tuner else dict(choices)
        for each in reversed(self.wrappers):
            wrap = triton.autotune([each.config(choices)], []) if isinstance(each, Tuner) else triton.heuristics(each)
            kernel = wrap(kernel)
        arguments = [passed.pop(name, value) for name, value in zip(kernel.arg_names, self.arguments, strict=False)]
        kernel[self.grid](*arguments, **{**self.keywords, **passed})


def _unwrapped(kernel: Any) -> tuple[Any, list[Tuner | Keywords]]:
    from triton.runtime.autotuner import Autotuner, Heuristics

    wrappers: list[Tuner | Keywords] = []
    while isinstance(kernel, Autotuner | Heuristics):
        is_tuner = isinstance(kernel, Autotuner)
        wrappers += [
            Tuner(kernel.configs, kernel.best_config, kernel.early_config_prune) if is_tuner else kernel.values
        ]
        kernel = kernel.fn
    return kernel, wrappers


def written_call(frame: FrameType | None, compiled: Compiled) -> WrittenCall:
    """The call that is launching `compiled` in this frame's stack. None of the program's code runs for it."""
    from triton.runtime.jit import KernelInterface

    while frame and frame.f_code not in KernelInterface.__getitem__.__code__.co_consts:
        frame = frame.f_back
    function, wrappers = _unwrapped(frame.f_locals["self"] if frame else None)
    if not frame or not frame.f_back or function is not getattr(compiled.kernel.src, "fn", ...):
        raise ArgusError("it isn't launched as `kernel[grid](...)`, under Triton's own decorators")
    place, variables = inspect.getframeinfo(frame.f_back, 0), frame.f_locals
    end = (place.positions.end_lineno or 0, place.positions.end_col_offset or 0) if place.positions else (0, 0)
    options = {name: getattr(compiled.kernel.metadata, name) for name in OPTIONS}
    given = variables["grid"], variables["args"], variables["kwargs"]
    return WrittenCall(function, wrappers, *given, place.filename, end, options)


def _decorated(decorator: Callable[..., Any], function: Callable[..., Any], source: str, names: Keywords) -> Any:
    function.__globals__.update(names)
    if getattr(made := decorator(function), "src", source) != source:
        raise ArgusError(f"{function.__code__.co_filename} has changed since the program defined {function.__name__}")
    return made


def reduced(value: Any) -> Any:
    """How to pickle a function that Triton compiles. Triton's own go by name, and others by value."""
    import triton
    from triton.runtime.jit import JITCallable, JITFunction

    if not isinstance(value, JITCallable):
        return NotImplemented
    if value.__module__.startswith("triton."):
        return value.__qualname__
    options = {name: getattr(value, name) for name in _JIT_OPTIONS if isinstance(value, JITFunction)}
    decorator: Any = triton.jit if type(value) is JITFunction else type(value)
    # Triton also looks up the names in annotations and defaults, which the function's bytecode lacks.
    names = _names_in(value.parse()).difference(value.fn.__code__.co_varnames) & value.fn.__globals__.keys()
    found = {name: value.fn.__globals__[name] for name in sorted(names)}
    return _decorated, (partial(decorator, **options), value.fn, value.src, found)


def allocate_with(allocate: Callable[[int], object]) -> None:
    """For the scratch memory of kernels that make tensor descriptors."""
    import triton

    triton.set_allocator(lambda size_bytes, alignment, stream: allocate(size_bytes))
