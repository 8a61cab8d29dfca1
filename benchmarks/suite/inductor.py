"""What torch.compile makes of an RMS norm, marked from outside: a loop that reduces a row, and one that scales it."""

import torch

from argus.toolchain import triton_internals
from suite.case import Case
from suite.marking import Syntax, loops, split_after

# Inductor's own launcher goes round Triton's, and so may a kernel that comes from a worker process or a cache.
_SETTINGS = {"use_static_cuda_launcher": False, "compile_threads": 1, "fx_graph_cache": False}


class _LastLaunch:
    """Inductor tunes on launches of its own, and the last is the program's."""

    def launch(self, call):
        self.call = call
        call.proceed()

    def pinned(self, problem):
        return None

    def tuned(self, problem, choice):
        pass


def _rms_norm(x, weight):
    exact = x.float()
    return (exact * torch.rsqrt(exact.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * weight


def _marks(function):
    syntax = Syntax(function)
    first, second = loops(syntax.node)
    load, squares = split_after(first.body, "load")
    reload, scale = split_after(second.body, "load")
    between = [node for node in syntax.node.body if first.end_lineno < node.lineno < second.lineno]
    return (
        syntax.mark("load", load),
        syntax.mark("squares", squares),
        syntax.mark("reduce", between),
        syntax.mark("reload", reload),
        syntax.mark("scale", scale),
    )


def rms_norm(tokens=8192, width=16384):
    from torch._inductor import config

    torch.manual_seed(0)
    x, weight = (torch.randn(*shape, device="cuda", dtype=torch.bfloat16) for shape in [(tokens, width), (width,)])
    last = _LastLaunch()
    with config.patch(_SETTINGS), triton_internals.hooked(last):
        out = torch.compile(_rms_norm, fullgraph=True, dynamic=False)(x, weight)
    call = last.call
    kernel = call.compiled.kernel
    return Case(
        call.compiled.name,
        # Inductor keeps the launcher that it first found, which hides the compiled function from later hooks.
        lambda: kernel[call.grid](*call.arguments),
        (out,),
        lambda: (_rms_norm(x, weight),),
        atol=1e-2,
        marks=_marks(kernel.src.fn),
    )
