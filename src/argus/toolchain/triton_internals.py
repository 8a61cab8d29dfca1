"""Every use of Triton's private interfaces."""

from __future__ import annotations

import contextlib
import linecache
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from argus.model.errors import ArgusError
from argus.model.launches import WARP_THREADS, Shape
from argus.model.sources import Source

OLDEST_SUPPORTED = (3, 6)
# The launcher takes the grid, the stream, the function, metadata, two hooks' worth of arguments, then the kernel's.
_STREAM_AT, _FUNCTION_AT, _HOOKS_AT, _ARGUMENTS_AT = 3, 4, 6, 9


def version() -> str:
    import triton

    return str(triton.__version__)


def require_supported() -> None:
    if tuple(int(part) for part in version().split(".")[:2]) < OLDEST_SUPPORTED:
        needed = ".".join(map(str, OLDEST_SUPPORTED))
        raise ArgusError(f"found Triton {version()}, and Argus needs {needed} or newer.")


def current_device() -> int:
    from triton.runtime import driver

    return int(driver.active.get_current_device())


@dataclass(frozen=True)
class Compiled:
    """Wraps a `CompiledKernel`."""

    kernel: Any

    @property
    def name(self) -> str:
        return str(self.kernel.name)

    @property
    def cubin(self) -> bytes:
        return bytes(self.kernel.asm["cubin"])

    @property
    def ptx(self) -> str | None:
        return cast("str | None", self.kernel.asm.get("ptx"))

    @property
    def shared_bytes(self) -> int:
        return int(self.kernel.metadata.shared)

    @property
    def makes_pointers(self) -> bool:
        """Whether it may reach memory that no argument names, as a kernel does that loads a table of pointers."""
        ir = self.kernel.asm.get("ttgir")
        return ir is None or "tt.int_to_ptr" in ir or "!tt.ptr<!tt.ptr" in ir

    def shape(self, grid: Sequence[int]) -> Shape:
        metadata = self.kernel.metadata
        ctas = (int(grid[0]) * int(getattr(metadata, "num_ctas", 1)), int(grid[1]), int(grid[2]))
        return Shape(ctas, (metadata.num_warps * WARP_THREADS, 1, 1), self.shared_bytes)

    def sources(self) -> tuple[Source, ...]:
        """The files of the kernel and its helpers, but for those that changed after Python read them."""
        sources: dict[str, Source] = {}
        changed = []
        root = getattr(self.kernel.src, "fn", None)
        for function in _jit_functions([root, *getattr(self.kernel.src, "constants", {}).values()]):
            path = function.fn.__code__.co_filename
            lines = linecache.getlines(path)
            sources.setdefault(path, Source(path, "".join(lines)))
            first = function.starting_line_number - 1
            if lines[first : first + len(function.raw_src)] != list(function.raw_src):
                changed.append(path)
        return tuple(source for path, source in sources.items() if path not in changed)

    def load(self, image: bytes, device: int) -> tuple[int, int]:
        """Loads another binary of this kernel as Triton loads its own, outside every cache: module and function."""
        from triton.runtime import driver

        module, function, *_ = driver.active.utils.load_binary(self.name, image, self.shared_bytes, device)
        return module, function


def _jit_functions(roots: list[Any]) -> Iterator[Any]:
    from triton.runtime.jit import JITCallable

    seen = set()
    while roots:
        value = roots.pop()
        if type(value).__name__ == "constexpr":
            value = value.value
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, JITCallable):
            yield value
            names, scope = value.fn.__code__.co_names + value.fn.__code__.co_freevars, value.get_capture_scope()
            found, modules = [scope[name] for name in names if name in scope], set()
            for item in found:  # grows as modules are opened: `package.module.helper`
                if isinstance(item, types.ModuleType) and item not in modules:
                    modules.add(item)
                    found += [vars(item)[name] for name in names if name in vars(item)]
            roots += found
        elif isinstance(value, tuple):
            roots += value
        elif isinstance(value, type) and getattr(value, "__triton_aggregate__", False):
            roots += vars(value).values()


@dataclass(frozen=True)
class Call:
    """A launch that Triton is about to make."""

    compiled: Compiled
    launcher: Callable[..., None]
    parameters: tuple[Any, ...]
    autotuning: bool

    @property
    def grid(self) -> tuple[int, ...]:
        return self.parameters[:_STREAM_AT]

    @property
    def stream(self) -> int:
        return int(self.parameters[_STREAM_AT])

    @property
    def function(self) -> int:
        return int(self.parameters[_FUNCTION_AT])

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.parameters[_ARGUMENTS_AT:]

    def proceed(self, function: int | None = None) -> None:
        """Makes the program's launch, with another binary if one is given."""
        before, after = self.parameters[:_FUNCTION_AT], self.parameters[_FUNCTION_AT + 1 :]
        self.launcher(*before, function or self.function, *after)

    def replay(self, function: int) -> None:
        """Makes a launch that the program's own launch hooks aren't told of."""
        before, metadata = self.parameters[:_FUNCTION_AT], self.parameters[_FUNCTION_AT + 1 : _HOOKS_AT]
        self.launcher(*before, function, *metadata, None, None, None, *self.arguments)


class Observer(Protocol):
    def launch(self, call: Call) -> None:
        """Must make the launch."""

    def pinned(self, problem: str) -> str | None: ...

    def tuned(self, problem: str, choice: str) -> None: ...


class _Tuning(threading.local):
    depth = 0
    problem: str | None = None


def _problem(tuner: Any, keywords: Mapping[str, Any]) -> str:
    """Names what an autotuner is choosing for, in the same words in every process."""
    arguments = {name: value for name, value in {**tuner.nargs, **keywords}.items() if name in tuner.arg_names}
    plain = bool | int | float | str | None
    keys = [f"{name}={arguments[name]!r}" for name in tuner.keys if isinstance(arguments.get(name, ()), plain)]
    kinds = [str(value.dtype) for value in arguments.values() if hasattr(value, "dtype")]
    return f"{tuner.base_fn.__module__}.{tuner.base_fn.__qualname__}({', '.join(keys + kinds)})"


@contextlib.contextmanager
def hooked(observer: Observer) -> Iterator[None]:
    """Routes every launch through the observer, also those of kernels that are already loaded."""
    require_supported()
    from triton.compiler.compiler import CompiledKernel
    from triton.runtime.autotuner import Autotuner

    launcher_of, run, bench, prune = CompiledKernel.run, Autotuner.run, Autotuner._bench, Autotuner.prune_configs
    tuning = _Tuning()

    def launcher(kernel: Any) -> Callable[..., None]:
        real = launcher_of.fget(kernel)
        return lambda *parameters: observer.launch(Call(Compiled(kernel), real, parameters, tuning.depth > 0))

    def pinning_prune(tuner: Any, keywords: Mapping[str, Any]) -> Any:
        configs = prune(tuner, keywords)
        tuning.problem = _problem(tuner, keywords)
        return [config for config in configs if str(config) == observer.pinned(tuning.problem)] or configs

    def pinning_bench(tuner: Any, *arguments: Any, config: Any, **keywords: Any) -> Any:
        if tuning.problem and str(config) == observer.pinned(tuning.problem):
            return [0.0, 0.0, 0.0]
        tuning.depth += 1
        try:
            return bench(tuner, *arguments, config=config, **keywords)
        finally:
            tuning.depth -= 1

    def recording_run(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        outer, tuning.problem = tuning.problem, None
        try:
            result = run(tuner, *arguments, **keywords)
            if tuning.problem:
                observer.tuned(tuning.problem, str(tuner.best_config))
            return result
        finally:
            tuning.problem = outer

    CompiledKernel.run = property(launcher)
    Autotuner.run, Autotuner._bench, Autotuner.prune_configs = recording_run, pinning_bench, pinning_prune
    try:
        yield
    finally:
        CompiledKernel.run = launcher_of
        Autotuner.run, Autotuner._bench, Autotuner.prune_configs = run, bench, prune


def compile_for(
    function: Any, types: Mapping[str, str], constants: Mapping[str, Any], sm: int = 90, **options: Any
) -> Compiled:
    """Compiles without a GPU. Pointers and integers are taken to be multiples of 16, as they usually are."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource

    require_supported()
    while not hasattr(function, "is_gluon"):  # under @triton.autotune
        function = function.fn
    signature = {name: "constexpr" if name in constants else types[name] for name in function.arg_names}
    aligned = [number for number, kind in enumerate(signature.values()) if kind.startswith(("*", "i"))]
    source = GluonASTSource if function.is_gluon() else triton.compiler.ASTSource
    attributes = {(number,): [["tt.divisibility", 16]] for number in aligned}
    target = GPUTarget("cuda", sm, WARP_THREADS)
    return Compiled(triton.compile(source(function, signature, dict(constants), attributes), target, options))
