"""What Gluon 3.6 can't say, as changes to the PTX that it emits.

Inline PTX takes neither a buffer in shared memory nor a descriptor. So a kernel has Gluon emit the nearest instruction,
with the compiler's own addresses, and asks for the change with `amend`. A request is no valid PTX, so ptxas refuses a
kernel whose change wasn't made. Kernels without requests compile as before.
"""

import re
from collections.abc import Callable
from typing import Any

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

_REQUEST = re.compile(r"amend\.(\w+) (\d+);")


@gluon.constexpr_function
def _request(name, number):
    return f"amend.{name} {number};"


@gluon.jit
def amend(NAME: gl.constexpr, NUMBER: gl.constexpr = 0):
    gl.inline_asm_elementwise(_request(NAME, NUMBER), "=r", [], gl.int32, False, 1)


def _once(pattern: str, replacement: str, ptx: str) -> str:
    changed, count = re.subn(pattern, replacement, ptx, count=1)
    if not count:
        raise ValueError(f"the PTX has no {pattern}")
    return changed


def _in_the_next(opcode: str, pattern: str, replacement: str, ptx: str) -> str:
    end = ptx.index("\n", ptx.index(opcode))
    return _once(pattern, replacement, ptx[:end]) + ptx[end:]


def _narrow(before: str, after: str, columns: int) -> str:
    """Every product computes only its first `columns`. A thread holds half as many sums, and ptxas drops the others."""
    pattern = rf"(wgmma\.mma_async\S*\.m64n)\d+(\S+ \{{(?:%\w+,){{{columns // 2 - 1}}}%\w+)[^}}]*"
    return re.sub(pattern, rf"\g<1>{columns}\2", before + after)


def _multicast(before: str, after: str, _: int) -> str:
    """The next TMA load writes both CTAs' shared memory, and counts on both mbarriers."""
    return before + _in_the_next("cp.async.bulk", r"(::bytes)( .*);", r"\1.multicast::cluster\2, 3;", after)


def _arrive_twice(before: str, after: str, _: int) -> str:
    """The next arrival is at the other CTA's mbarrier too."""
    twice = (
        r"\g<0> { .reg .b32 other; mov.u32 other, %cluster_ctarank; xor.b32 other, other, 1;"
        r" mapa.shared::cluster.u32 other, \2, other; \1 mbarrier.arrive.shared::cluster.b64 _, [other]; }"
    )
    return before + _in_the_next(
        "mbarrier.arrive", r"(@%\w+) mbarrier\.arrive\.shared::cta\.b64 _, \[(%\w+)\];", twice, after
    )


def _at_the_start(code: str, ptx: str) -> str:
    """Every thread runs it, and has its number in `thread`, and a predicate `chosen` to spare."""
    declared = ".reg .b32 thread; .reg .pred chosen; mov.u32 thread, %tid.x;"
    return _once(r"// %bb\.0:.*\n", rf"\g<0>\t{{ {declared} {code} }}\n", ptx)


def _prefetch(before: str, after: str, _: int) -> str:
    """TMA's descriptors are fetched while the kernel sets up, and not at their first use."""
    fetches = (
        f"mov.b64 place, {name}; cvta.param.u64 place, place; @chosen prefetch.tensormap [place];"
        for name in re.findall(r"\.param \.align \d+ \.b8 (\w+)\[128\]", before)
    )
    return _at_the_start(" ".join((".reg .b64 place; setp.lt.u32 chosen, thread, 32;", *fetches)), before) + after


def _pair_up(before: str, after: str, threads: int) -> str:
    """CTAs start in clusters of two, and the first role's `threads` wait here until both have set up their mbarriers.

    A cluster's barrier counts every thread. Those of the other roles never come here, so they arrive as they start.
    """
    arrival = f"setp.ge.u32 chosen, thread, {threads}; @chosen barrier.cluster.arrive.relaxed;"
    before = _once(r"\.reqntid \d+\n", r"\g<0>.explicitcluster\n.reqnctapercluster 2\n", before)
    meeting = "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
    return _at_the_start(arrival, before) + meeting + after


_AMENDMENTS: dict[str, Callable[[str, str, int], str]] = {
    "narrow": _narrow,
    "multicast": _multicast,
    "arrive_twice": _arrive_twice,
    "prefetch": _prefetch,
    "pair_up": _pair_up,
}


def amended(ptx: str) -> str:
    while request := _REQUEST.search(ptx):
        ptx = _AMENDMENTS[request[1]](ptx[: request.start()], ptx[request.end() :], int(request[2]))
    return ptx


def _add_to_stages(_backend: object, stages: dict[str, Any], *_: object) -> None:
    emit = stages["ptx"]
    stages["ptx"] = lambda module, metadata: amended(emit(module, metadata))


# The patterns are of this release's PTX.
if triton.__version__.startswith("3.6."):
    triton.knobs.runtime.add_stages_inspection_hook = _add_to_stages
