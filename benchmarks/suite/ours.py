"""The cases whose kernels are in this repository."""

import torch
from harness import example
from torch.nn import functional

from suite import kernels
from suite.case import Case
from suite.launches import intercept
from suite.marking import Syntax, loops, split_after


def _example(name):
    module = example(name)
    inputs = module.make_inputs()
    return inputs, *intercept(module, name, lambda: module.launch(*inputs))


def attention(**config):
    (q, k, v), launch, out = _example("attention")

    def expected():
        return (functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],)

    return Case("attention", launch.configured(**config), (out,), expected, atol=2e-3)


def attention_at_255_registers():
    """One warpgroup for the whole tile, and two CTAs to an SM."""
    return attention(num_warps=4, num_stages=2)


def gemm(name="gemm"):
    (a, b), launch, c = _example(name)
    return Case(name, launch, (c,), lambda: (a @ b,), atol=1e-1)


def gluon_gemm():
    return gemm("gluon_gemm")


def layer_norm(block=2048, warps=4):
    """One of the autotuner's candidates, so that every run times the same binary. Its markers enclose whole loops."""
    (x, weight, bias), launch, out = _example("layer_norm")
    syntax = Syntax(launch.function)
    loading, storing = split_after(loops(syntax.node)[-1].body, "load")
    return Case(
        "layer_norm",
        launch.configured(BLOCK=block, num_warps=warps),
        (out,),
        lambda: (functional.layer_norm(x, x.shape[1:], weight, bias),),
        atol=1e-2,
        marks=(syntax.mark("load", loading), syntax.mark("store", storing)),
    )


def layer_norm_in_one_pass():
    """The candidate that wins on an H100. Each loop runs once, so a warp's fixed costs weigh most."""
    return layer_norm(4096, 8)


def gluon_softmax():
    """The example's softmax has no loop to put a region in. This one has its regions, in a loop over four rows."""
    (x,) = example("gluon_softmax").make_inputs()
    launch, out = intercept(kernels, "softmax", lambda: kernels.launch_softmax(x))
    return Case("softmax", launch, (out,), lambda: (torch.softmax(x, 1),), atol=1e-7, rtol=1e-4)


def tiny_gemv():
    """A projection in one decoding step of a model with a billion parameters."""
    torch.manual_seed(0)
    weight, x = (torch.randn(*shape, device="cuda", dtype=torch.bfloat16) for shape in [(2048, 2048), (2048,)])
    launch, out = intercept(kernels, "gemv", lambda: kernels.launch_gemv(weight, x))
    return Case("gemv", launch, (out,), lambda: (weight.float() @ x.float(),), atol=1e-2)
