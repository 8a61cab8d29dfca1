"""What may change in a launch: the autotuner's parameters or the call's block sizes, and the compiler's options."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

from argus.languages.triton.internals.calls import OPTIONS, REGISTERS, STAGES, WARPS, WrittenCall
from argus.tuning.search import kinds
from argus.tuning.search.copied.launch import CopiedLaunch
from argus.tuning.space import Choices, Value

_WARPS, _STAGES = (1, 2, 4, 8, 16, 32), range(1, 7)
# Each is the most registers at which some further number of warps fits an SM.
_REGISTER_LIMITS = 32, 40, 48, 64, 80, 96, 128, 168
_SIZES = kinds.TILE, kinds.STEP, kinds.ORDER
# `tl.dot` takes no smaller tile.
_SMALLEST_TILE = 16
# Twice what a thread can have. A candidate that would need more spills heavily, and may take minutes to compile.
_HOPELESS_REGISTERS = 512


class _Noting(dict[str, Any]):
    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def _read_by_grid(call: WrittenCall) -> set[str]:
    noting = _Noting(call.constexprs | call.given)
    with contextlib.suppress(Exception):  # the user's function, or no function
        call.grid(noting)
    return noting.read


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0 and value.bit_count() == 1


def _around(name: str, listed: Iterable[Value], doublings: int) -> Iterator[Value]:
    yield from (listed := list(listed))
    sizes, kind = [each for each in listed if isinstance(each, int) and _is_size(each)], kinds.guessed(name)
    if kind in _SIZES and len(sizes) == len(listed):
        least = _SMALLEST_TILE if min(sizes) >= _SMALLEST_TILE and kind != kinds.ORDER else 1
        powers = (1 << power for power in range((max(sizes) << doublings).bit_length()))
        yield from (each for each in powers if each >= max(min(sizes) >> doublings, least))
    elif kind == kinds.STAGES and all(type(each) is int for each in listed):
        yield from _STAGES


def _constexprs(call: WrittenCall) -> dict[str, list[Value]]:
    """Without an autotuner, only sizes that the grid or a loop follows: any other may be a size of the problem."""
    if tuner := call.tuner:
        listed = {name: [each.kwargs.get(name, ...) for each in tuner.configs] for name in tuner.chosen.kwargs}
        plain = {name: values for name, values in listed.items() if all(isinstance(each, Value) for each in values)}
        return {name: list(_around(name, values, 1)) for name, values in plain.items()}
    followed = _read_by_grid(call) | call.in_loop_heads
    return {
        name: list(_around(name, [value], 2))
        for name, value in call.constexprs.items()
        if _is_size(value)
        and (kinds.guessed(name) == kinds.ORDER or (name in followed and kinds.guessed(name) in _SIZES))
    }


def _options(launch: CopiedLaunch, call: WrittenCall) -> dict[str, list[Value]]:
    """With an autotuner they don't depend on its choice, which may be another when the search goes on."""
    configs = call.tuner.configs if call.tuner else ()
    own = {
        name: [call.options[name], *(getattr(each, name) or call.options[name] for each in configs)] for name in OPTIONS
    }
    binding = (each for each in _REGISTER_LIMITS if (each >= 64 if configs else each < launch.registers <= 2 * each))
    options: dict[str, list[Value]] = {
        WARPS: [*own[WARPS], *_WARPS],
        STAGES: [*own[STAGES], *(_STAGES if launch.is_pipelined else ())],
        REGISTERS: [*sorted({*filter(None, own[REGISTERS]), *binding}), None],
    }
    fixed = call.derived | (set(call.given) if configs else set())
    return {name: values for name, values in options.items() if name not in fixed}


def _thread_share(choices: Choices) -> float:
    """In proportion to the elements that a thread holds."""
    numbers = {name: value for name, value in choices.items() if isinstance(value, int)}
    elements = math.prod(value for name, value in numbers.items() if kinds.guessed(name) == kinds.TILE)
    return elements / numbers.get(WARPS, 1)


def parameters_of(launch: CopiedLaunch, call: WrittenCall) -> tuple[kinds.Parameters, Choices]:
    """With the values that the program used."""
    values = {name: list(dict.fromkeys(each)) for name, each in (_constexprs(call) | _options(launch, call)).items()}
    space = {name: each for name, each in values.items() if len(each) > 1}
    used = {**call.constexprs, **(call.tuner.chosen.kwargs if call.tuner else {}), **call.options}
    start = {name: used[name] for name in space}

    listed = {each.maxnreg for each in call.tuner.configs} if call.tuner else set()

    def is_valid(**choices: Value) -> bool:
        """A limit above the registers that it would use anyway gives the same code again."""
        registers, limit = launch.registers * _thread_share(choices) / _thread_share(start), choices.get(REGISTERS)
        is_idle = isinstance(limit, int) and limit >= max(registers, launch.registers) and not call.options[REGISTERS]
        is_new = not is_idle or limit in listed
        return choices == start or (registers <= _HOPELESS_REGISTERS and is_new and call.is_kept(choices))

    return kinds.Parameters(space, is_valid), start
