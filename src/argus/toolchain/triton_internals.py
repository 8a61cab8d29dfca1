"""Every use of Triton's private interfaces."""

from __future__ import annotations

import contextlib
import inspect
import json
import linecache
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from argus.model.errors import ArgusError, InputError, suggestion
from argus.model.launches import WARP_THREADS, Shape
from argus.model.sources import IRS, Source
from argus.toolchain import cells, placeholders

OLDEST_SUPPORTED = (3, 6)
# The launcher takes the grid, the stream, the function, metadata, two hooks' worth of arguments, then the kernel's.
_STREAM_AT, _FUNCTION_AT, _HOOKS_AT, _ARGUMENTS_AT = 3, 4, 6, 9
# Triton hands a compilation's table of code generators to every builtin. Only `tagged` puts this key in one.
_TAGS = "argus_tags"
# What the production kernel's launcher provides, and so what a variant must ask for.
_LAUNCH_NEEDS = {
    "shared": "bytes of shared memory",
    "num_warps": "warps",
    "num_ctas": "CTAs in a cluster",
    "tmem_size": "columns of tensor memory",
    "global_scratch_size": "bytes of scratch memory",
    "global_scratch_align": "as its scratch memory's alignment",
    "profile_scratch_size": "bytes of profiling memory",
    "tensordesc_meta": "as its tensor descriptors",
}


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
    def irs(self) -> dict[str, str]:
        return {name: str(self.kernel.asm[name]) for name in IRS if name in self.kernel.asm}

    @property
    def shared_bytes(self) -> int:
        return int(self.kernel.metadata.shared)

    @property
    def makes_pointers(self) -> bool:
        """Whether it may reach memory that no argument names, as a kernel does that loads a table of pointers."""
        ir = self.kernel.asm.get("ttgir")
        return ir is None or "tt.int_to_ptr" in ir or "!tt.ptr<!tt.ptr" in ir

    @property
    def assembler(self) -> tuple[str, ...]:
        """The ptxas that made the cubin, and its flags, without the input and the output."""
        from triton.backends.nvidia.compiler import CUDABackend, get_ptxas, sm_arch_from_capability

        metadata = self.kernel.metadata
        # The metadata holds the environment variables that were set when it was compiled.
        without_lines = getattr(metadata, "TRITON_DISABLE_LINE_INFO", "") == "true"
        unoptimised = getattr(metadata, "DISABLE_PTXAS_OPT", "") == "true"
        debug = ["-lineinfo", "-suppress-debug-info"] if without_lines else ["-g" if unoptimised else "-lineinfo"]
        return (
            str(get_ptxas(metadata.target.arch).path),
            *debug,
            *([] if metadata.enable_fp_fusion else ["--fmad=false"]),
            "-v",
            *(["--opt-level", "0"] if unoptimised else []),
            *re.findall(r"--regAllocOptLevel=\d", inspect.getsource(CUDABackend.make_cubin))[:1],  # after Triton 3.6
            *(metadata.ptx_options or "").split(),
            f"--gpu-name={sm_arch_from_capability(metadata.target.arch)}",
        )

    def tagged(self) -> Compiled | None:
        """The same specialisation with a placeholder for each `argus.tag`, or None if it has no tag."""
        if not hasattr(self.kernel.src, "fn"):  # compiled from a file of IR
            return None
        try:
            variant = _compile_with_tags(self.kernel)
        except Exception as error:  # a pass that fails raises RuntimeError, and the front end several kinds
            raise ArgusError(
                f"{self.name} could not be compiled with its tags: {error}. "
                "If one is in a loop with `warp_specialize=True`, move it out: Triton can't give it to a role."
            ) from error
        if variant is None:
            return None
        if getattr(self.kernel.metadata, "ir_override", None):
            raise ArgusError(f"{self.name} was compiled with `ir_override`, so its source's tags are not in its code.")
        for field, what in _LAUNCH_NEEDS.items():
            # The production build's metadata has been through JSON.
            own, needed = (json.dumps(getattr(k.metadata, field, None), default=vars) for k in (self.kernel, variant))
            if own != needed:
                raise ArgusError(
                    f"with its tags {self.name} needs {needed} {what}, not {own}, so it can't take the kernel's place. "
                    "Move the tags out of its innermost loop, or tag values that the kernel computes anyway."
                )
        return Compiled(variant)

    def shape(self, grid: Sequence[int]) -> Shape:
        metadata = self.kernel.metadata
        ctas = (int(grid[0]) * int(getattr(metadata, "num_ctas", 1)), int(grid[1]), int(grid[2]))
        return Shape(ctas, (metadata.num_warps * WARP_THREADS, 1, 1), self.shared_bytes)

    def sources(self) -> tuple[Source, ...]:
        """The files of the kernel and its helpers, but for those that changed after Python read them."""
        sources: dict[str, Source] = {}
        changed = []
        borrowed: dict[str, list[str]] = {}
        root = getattr(self.kernel.src, "fn", None)
        for function in jit_functions([root, *getattr(self.kernel.src, "constants", {}).values()]):
            path = function.fn.__code__.co_filename
            lines = linecache.getlines(path)
            sources.setdefault(path, Source(path, "".join(lines)))
            first = function.starting_line_number - 1
            if lines[first : first + len(function.raw_src)] != list(function.raw_src):
                changed.append(path)
            if cells.is_cell(function.fn):
                borrowed.setdefault(path, []).extend(cells.bindings(function.fn, function.parse()))
        kept = (source for path, source in sources.items() if path not in changed)
        return tuple(Source(each.path, cells.completed(each.text, borrowed.get(each.path, []))) for each in kept)

    def load(self, image: bytes, device: int) -> tuple[int, int]:
        """Loads another binary of this kernel as Triton loads its own, outside every cache: module and function."""
        from triton.runtime import driver

        module, function, *_ = driver.active.utils.load_binary(self.name, image, self.shared_bytes, device)
        return module, function


def _compile_with_tags(kernel: Any) -> Any:
    """Runs the stages of `triton.compile` without its cache, whose key is the same with tags and without."""
    from triton._C.libtriton import ir
    from triton.compiler.compiler import make_backend

    source, target, settings = kernel.src, kernel.metadata.target, kernel.metadata._asdict()
    # Warp specialisation overwrites the option with the total of all roles.
    if warps := re.search(r'"ttg\.num-warps" = (\d+)', kernel.asm.get("ttgir", "")):
        settings["num_warps"] = int(warps[1])
    backend = make_backend(target)
    options = backend.parse_options({k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()})
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    emitted: list[str] = []
    generators = {**backend.get_codegen_implementation(options), _TAGS: emitted}
    module = source.make_ir(target, options, generators, backend.get_module_map(), context)
    if not emitted:
        return None
    stages: dict[str, Callable[[Any, dict[str, Any]], Any]] = {}
    backend.add_stages(stages, options, source.language)
    metadata, asm = settings | vars(options), {}
    for name in list(stages)[list(stages).index(source.ext) :]:
        module = stages[name](module, metadata)
        asm[name] = module if isinstance(module, bytes) else str(module)
    if not placeholders.by_line(str(asm["ptx"])):  # they were all in dead code
        return None
    return types.SimpleNamespace(name=kernel.name, src=source, asm=asm, metadata=types.SimpleNamespace(**metadata))


def without_constexpr(value: Any) -> Any:
    return value.value if type(value).__name__ == "constexpr" else value


def is_tensor(value: object) -> bool:
    from triton.language import tensor

    return isinstance(value, tensor)


def unless_integer_scalar(tensor: Any) -> str | None:
    """What a kernel's value is, in words, unless it is one integer."""
    if tensor.type.is_block():
        return f"a block of shape {[without_constexpr(size) for size in tensor.shape]}"
    return None if tensor.dtype.is_int() else f"a value of type {tensor.dtype}"


def emit_tag(semantic: Any, name: str, value: Any) -> None:
    """Emits nothing, unless `Compiled.tagged` started this compilation."""
    from triton.language import core

    if (emitted := semantic.builder.codegen_fns.get(_TAGS)) is not None:
        emitted.append(name)
        word = semantic.cast(semantic.to_tensor(value), core.int32)
        core.inline_asm_elementwise(
            placeholders.assembly(name), "=r,r", [word], core.int32, False, 1, _semantic=semantic
        )


def is_interpreting() -> bool:
    """Whether Triton's interpreter is running a kernel on this thread."""
    interpreter = sys.modules.get("triton.runtime.interpreter")
    frame: types.FrameType | None = sys._getframe()
    while interpreter and frame:
        if frame.f_globals is vars(interpreter):
            return True
        frame = frame.f_back
    return False


def jit_functions(roots: list[Any]) -> Iterator[Any]:
    from triton.runtime.jit import JITCallable

    seen = set()
    while roots:
        value = without_constexpr(roots.pop())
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

    def replay(self, function: int, stream: int | None = None) -> None:
        """Makes a launch that the program's own launch hooks aren't told of."""
        before = *self.grid, self.stream if stream is None else stream
        metadata = self.parameters[_FUNCTION_AT + 1 : _HOOKS_AT]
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
    tuning, is_hooked = _Tuning(), True

    def launcher(kernel: Any) -> Callable[..., None]:
        real = launcher_of.fget(kernel)

        def launch(*parameters: Any) -> None:
            if is_hooked:
                observer.launch(Call(Compiled(kernel), real, parameters, tuning.depth > 0))
            else:  # Inductor keeps the launcher that it first found
                real(*parameters)

        return launch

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
        CompiledKernel.run, is_hooked = launcher_of, False
        Autotuner.run, Autotuner._bench, Autotuner.prune_configs = run, bench, prune


def is_jitted(value: object) -> bool:
    from triton.runtime.jit import KernelInterface

    return isinstance(value, KernelInterface)


def is_compiled(value: object) -> bool:
    from triton.compiler.compiler import CompiledKernel

    return isinstance(value, CompiledKernel)


def _innermost(function: Any) -> Any:
    while not hasattr(function, "is_gluon"):  # under @triton.autotune
        if not hasattr(function, "fn"):
            raise InputError("Triton's interpreter compiles nothing. Unset TRITON_INTERPRET, and define it again.")
        function = function.fn
    return function


def _named_type(name: str, text: str) -> tuple[str, str | None]:
    """As Triton specialises an argument: its type, and "D" if it is divisible by 16."""
    from triton.language import str_to_ty

    try:
        kind = str_to_ty(text, None)
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f'{name}="{text}" is no type. Write one such as "*fp16", "*bf16", "i32" or "fp32".') from error
    return text, "D" if text.startswith("*") or (text[0] in "iu" and not kind.is_bool()) else None


def compile_like_a_launch(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], sm: int) -> Compiled:
    """Specialises on the arguments by Triton's own rules, without a GPU. A dtype or a type's name may stand for one."""
    import triton
    from triton import knobs
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import make_backend
    from triton.experimental.gluon._runtime import GluonASTSource
    from triton.runtime.jit import MockTensor, create_function_from_signature

    require_supported()
    jitted, target = _innermost(function), GPUTarget("cuda", sm, WARP_THREADS)
    name, backend = jitted.__name__, make_backend(target)
    options = {key: value for key, value in keywords.items() if key not in jitted.arg_names}
    known = [*jitted.arg_names, *vars(backend.parse_options({}))]
    if wrong := next((key for key in options if key not in known), None):
        raise InputError(f'{name} has no argument or option "{wrong}". {suggestion(wrong, known)}')
    try:
        given = jitted.signature.bind(*arguments, **{k: v for k, v in keywords.items() if k not in options}).arguments
    except TypeError as error:
        tuned = " Autotuners and heuristics aren't run: give their values too." * (function is not jitted)
        raise InputError(f"{name}({', '.join(jitted.arg_names)}): {error}. Pass what a launch would.{tuned}") from error
    constants = {parameter.name for parameter in jitted.params if parameter.is_constexpr}
    variables = {key: value for key, value in given.items() if key not in constants}
    named = {key: _named_type(key, value) for key, value in variables.items() if isinstance(value, str)}
    given |= {key: 0 if key in named else MockTensor.wrap_dtype(value) for key, value in variables.items()}
    options["debug"] = options.get("debug", jitted.debug) or knobs.runtime.debug
    try:
        binder = create_function_from_signature(jitted.signature, jitted.params, backend)
        bound, kinds, _ = binder(**given)
        for parameter in (each for each in jitted.params if each.name in named):
            kind, divisible = named[parameter.name]
            is_plain = parameter.do_not_specialize or parameter.do_not_specialize_on_alignment
            kinds[parameter.num] = (parameter.annotation_type or kind, None if is_plain else divisible)
        parsed, signature, constexprs, attributes = jitted._pack_args(backend, options, bound, kinds, options)
        source = GluonASTSource if jitted.is_gluon() else triton.compiler.ASTSource
        return Compiled(triton.compile(source(jitted, signature, constexprs, attributes), target, vars(parsed)))
    except Exception as error:  # the binder, the front end and the passes each raise their own kinds
        raise InputError(f"Triton can't compile {name} for these arguments: {error}") from error


def compile_for(
    function: Any, types: Mapping[str, str], constants: Mapping[str, Any], sm: int = 90, **options: Any
) -> Compiled:
    """Compiles without a GPU. Pointers and integers are taken to be multiples of 16, as they usually are."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource

    require_supported()
    function = _innermost(function)
    signature = {name: "constexpr" if name in constants else types[name] for name in function.arg_names}
    aligned = [number for number, kind in enumerate(signature.values()) if kind.startswith(("*", "i"))]
    source = GluonASTSource if function.is_gluon() else triton.compiler.ASTSource
    attributes = {(number,): [["tt.divisibility", 16]] for number in aligned}
    target = GPUTarget("cuda", sm, WARP_THREADS)
    return Compiled(triton.compile(source(function, signature, dict(constants), attributes), target, options))
